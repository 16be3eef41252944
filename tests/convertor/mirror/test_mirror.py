import gc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import convertor
from convertor import Mirror
from convertor.mirror import Lazy, Mapped, Rolling, Strategy
from convertor.mirror.footprint import as_view_index
from tests.support.places import (
    QUEUE,
    get,
    needs,
    noise,
    put,
    reinterpreted,
)

SHAPE = 9, 5, 7
on_devices = pytest.mark.parametrize(
    "place", [pytest.param(p, marks=needs(p)) for p in ("opencl", "device")]
)
each_strategy = pytest.mark.parametrize("strategy", ["batch", "lazy", "rolling", "mapped"])


class Eager(Strategy):
    """A user's own, which sends every write to the other side at once."""

    block_bytes = 50  # which is no whole number of elements

    def after(self, blocks, side, mode, touched):
        (blocks.upload if side == "host" else blocks.download)(touched)


class Failure(Exception):
    pass


def zeros(place, shape=SHAPE, strategy="lazy", dtype="i4"):
    return Mirror.zeros(shape, dtype, strategy, QUEUE if place == "opencl" else None)


def axis(size):
    bound = st.none() | st.integers(0, size - 1)
    return (
        st.integers(-size, size - 1)
        | st.builds(slice, bound, bound, st.sampled_from([1, 1, 2, 5]))
        | st.just(slice(None))
    )


places = st.just(...) | st.integers(1, 3).flatmap(lambda n: st.tuples(*map(axis, SHAPE[:n])))
host_places = places | st.sampled_from([np.s_[::-1], np.s_[None, 7:1:-3, ..., ::-2]])
modes = st.sampled_from(["r", "w", "rw"])


def fetched(array, like):
    values = np.empty_like(like, order="C")
    convertor.copy(values, array)
    return values


@on_devices
@pytest.mark.parametrize(
    ("strategy", "strided"),
    [
        ("batch", False),
        ("batch", True),
        (Lazy(16), False),
        (Lazy(100), True),
        (Rolling(40, 3), False),
        (Rolling(16, 5), True),
        (Eager(), False),
        ("mapped", False),
    ],
    ids=lambda each: type(each).__name__ if isinstance(each, Strategy) else str(each),
)
def test_a_mirror_behaves_as_a_plain_array(place, strategy, strided):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.plain, self.turn = np.zeros(SHAPE, "i4"), 0
            if strided:
                self.outer = put(np.zeros((7, 5, 18), "i4"), place)
                self.mirror = Mirror(self.outer[:, :, ::2].transpose((2, 1, 0)), strategy)
            else:
                self.mirror = zeros(place, SHAPE, strategy)

        def fresh(self, where):
            self.turn += 1
            self.plain[where] = noise(self.plain[where].shape, "i4", self.turn)
            return self.plain[as_view_index(where)]

        @rule(mode=modes, where=host_places)
        def on_the_host(self, mode, where):
            with self.mirror.host(mode, where) as values:
                assert mode == "w" or np.array_equal(values, self.plain[where])
                if mode != "r":
                    values[...] = self.fresh(where)

        @rule(mode=modes, where=places)
        def on_the_device(self, mode, where):
            if not self.plain[where].size:  # which pyopencl cannot always slice
                return
            with self.mirror.device(mode, where) as array:
                wanted = self.plain[as_view_index(where)]
                assert mode == "w" or np.array_equal(fetched(array, wanted), wanted)
                if mode != "r":
                    convertor.copy(array, put(self.fresh(where).ravel(), place))

        @rule(where=host_places | st.just(([1, 4], [0, 2])), writing=st.booleans())
        def by_index(self, where, writing):
            if writing:
                self.plain[where] = self.mirror[where] = self.turn = self.turn + 1
            else:
                assert np.array_equal(self.mirror[where], self.plain[where])

        @rule(side=st.sampled_from(["host", "device"]), mode=modes, where=places)
        def failing_before_it_writes(self, side, mode, where):
            if self.plain[where].size:
                with suppress(Failure), getattr(self.mirror, side)(mode, where):
                    raise Failure

        @rule(where=host_places)
        def failing_after_it_writes(self, where):
            with suppress(Failure), self.mirror.host("rw", where) as values:
                values[...] = self.fresh(where)
                raise Failure

        @rule(where=places, to=st.sampled_from(["host", "device"]), within=st.none() | host_places)
        def prefetch(self, where, to, within):
            if within is None:
                return self.mirror.prefetch(where, to)
            with self.mirror.host("w", within) as values:
                values[...] = self.fresh(within)
                self.mirror.prefetch(where, to)

        @invariant()
        def few_are_dirty(self):
            assert len(self.mirror._blocks.dirty()) <= getattr(strategy, "most_dirty", np.inf)

        def teardown(self):
            with self.mirror.device("r") as array:
                assert np.array_equal(fetched(array, self.plain), self.plain)
            assert np.array_equal(self.mirror, self.plain)
            assert not (strided and get(self.outer)[:, :, 1::2].any())

    run_state_machine_as_test(Machine, settings=settings(max_examples=25, stateful_step_count=20))


@given(host_places, st.integers(1, 300))
def test_footprints(where, block_bytes):
    from convertor.messages.arrays import as_array
    from convertor.mirror.footprint import footprint

    array = np.zeros(SHAPE, "i4")
    view = array[as_view_index(where)]
    view[...] = -1
    blocks = np.split(array.ravel().view("u1"), range(block_bytes, array.nbytes, block_bytes))
    offset, layout = view.ctypes.data - array.ctypes.data, as_array(view, "").bytes_layout()
    touched, covered, _ = footprint(offset, layout, block_bytes, array.nbytes)
    assert touched.tolist() == [i for i, block in enumerate(blocks) if block.any()]
    assert all(blocks[i].all() for i in covered)
    assert not view.flags.c_contiguous or len(covered) == sum(block.all() for block in blocks)


@on_devices
@pytest.mark.parametrize(
    ("strategy", "counters"),
    [
        ("batch", (2 * 4000, 2, 4000, 1)),
        (Lazy(400), (800 + 3200 + 400, 1 + 2 + 1, 800, 1)),
        (Rolling(400, 1), (800 + 3200 + 400, 1 + 2 + 1, 800, 2)),
        ("mapped", (0, 0, 0, 0)),
    ],
)
def test_what_each_strategy_moves(place, strategy, counters):
    mirror = zeros(place, 1000, strategy)
    with mirror.host("rw", np.s_[150:250]) as values:
        values += 1
    assert mirror[:].sum() == mirror[:].sum() == 100
    with mirror.device("r"), mirror.device("r"):
        pass
    with mirror.device("rw", np.s_[900:]) as array:
        array.fill(2)
    assert mirror[:].sum() == 300 and mirror.counters == counters


@on_devices
def test_writing_fetches_nothing_and_a_prefetch_comes_early(place):
    mirror = zeros(place, (10, 100), Lazy(400))
    mirror[3, ::2], mirror[5], mirror[7, 10:20] = 1, 2, 3
    assert mirror.counters == (0, 0, 200 + 40, 2)
    with mirror.device("w", 5) as row:
        row.fill(4)
    mirror.prefetch(np.s_[3:8])
    assert mirror.counters == (2000, 1, 240, 2)
    assert mirror[3:8].sum() == 50 + 400 + 30 and mirror.counters.copies_to_host == 1


@on_devices
def test_a_column_of_long_rows_moves_only_its_blocks(place):
    wanted = noise((50, 999), "i4")
    array = put(wanted, place)
    mirror = Mirror(array, Lazy(256))
    with mirror.host("rw", np.s_[:, -1]) as column:
        column += 1
    wanted[:, -1] += 1
    mirror.close()
    assert np.array_equal(get(array), wanted)
    assert mirror.counters.bytes_to_host == mirror.counters.bytes_to_device <= 50 * 256
    assert mirror.counters.copies_to_host == (1 if place == "device" else 50)


@on_devices
@pytest.mark.parametrize("closed", [False, True])
def test_the_array_is_handed_back_current(place, closed):
    array = put(np.arange(6.0), place)
    mirror = Mirror(array)
    with mirror.host() as values:
        values[2] = -1
    if closed:
        mirror.close(), mirror.close()
        with pytest.raises(ValueError, match="closed"):
            mirror[0]
    else:
        del mirror
        gc.collect()
    assert get(array).tolist() == [0, 1, -1, 3, 4, 5]


@on_devices
def test_records_and_strings(place):
    padded = np.dtype({"names": ["x"], "formats": ["i4"], "itemsize": 12})
    raw = put(np.full(3 * 500, 5, "i4"), place)
    mirror = Mirror(reinterpreted(raw, 500, padded), Lazy(64))
    mirror[:] = (1,)
    earlier, mirror["x"] = mirror["x"], 7
    mirror.close()
    assert (earlier == 1).all() and get(raw).tolist() == [7, 5, 5] * 500

    mirror = Mirror(reinterpreted(raw, 500, "V12"), Lazy(64))
    mirror[:250]
    with suppress(Failure), mirror.host("w") as values:
        values[...] = b"N" * 12
        raise Failure
    assert set(mirror[:].tolist()) == {b"N" * 12, np.array([7, 5, 5], "i4").tobytes()}
    with mirror.device("w", np.s_[..., 3:1]) as nothing:
        assert nothing.size == 0


@on_devices
def test_mirrors_that_the_collector_finds_in_the_middle_of_a_move(place):
    array, other = put(np.zeros((4, 8)), place), put(np.zeros((4, 8)), place)
    thresholds = gc.get_threshold()
    try:
        for value in range(1, 120):
            gc.collect(0), gc.disable()
            cycle = [Mirror(array[:, ::2])]
            cycle[0][...] = value
            cycle.append(cycle)
            del cycle
            gc.set_threshold(gc.get_count()[0] + value // 3), gc.enable()
            convertor.copy(other[:, ::2], other[:, 1::2])
            gc.collect(0)
            assert get(array)[0, 0] == value
    finally:
        gc.set_threshold(*thresholds), gc.enable()


@on_devices
@each_strategy
@pytest.mark.parametrize("shape", [(), (0, 3), 1])
def test_tiny_arrays(place, strategy, shape):
    mirror = zeros(place, shape, strategy)
    mirror[...] = 3
    with mirror.device("r") as array:
        assert np.array_equal(get(array), np.full(shape, 3))


@on_devices
def test_mistakes(place):
    mirror = zeros(place)
    with mirror.host("r") as values, pytest.raises(ValueError, match="read-only"):
        values[0] = 1
    with mirror.host("rw") as values:
        pass
    for mistake, error, text in [
        (lambda: values.fill(1), ValueError, "read-only"),
        (lambda: mirror.host("x").__enter__(), ValueError, "mode.*'x'"),
        (lambda: mirror.host("r", [1, 2]).__enter__(), IndexError, "slices"),
        (lambda: mirror.device("w", stream="fast").__enter__(), TypeError, "stream"),
        (lambda: mirror[9], IndexError, "9"),
        (lambda: mirror.__setitem__(0, [1, 2]), ValueError, "broadcast"),
        (lambda: mirror.prefetch(to="disk"), ValueError, "disk"),
        (lambda: Mirror(np.zeros(3)), ValueError, "on a device"),
        (lambda: Mirror(put(np.zeros(3), place), Mapped()), ValueError, "Mirror.zeros"),
        (lambda: zeros(place, 3, "eager"), ValueError, "'eager'"),
        (lambda: zeros(place, -3), ValueError, "shape"),
        (lambda: Rolling(most_dirty=0), ValueError, "most_dirty"),
    ]:
        with pytest.raises(error, match=text):
            mistake()
    assert not mirror[:].any()
