"""Lists of copies between random views, as instructions and as a GPU's cells, beside NumPy."""

import itertools

import numpy as np
import pytest

import convertor
from convertor.memcpy.host import engine
from convertor.memcpy.kernels.cells import waves
from convertor.tables import Arithmetic, Copy, Queueing, Side, Step, instructions
from tests.support.places import HOST_PATHS, get, needs_gpu, put

SHAPE = 6, 9, 40


def side(view):
    region = convertor.Region(view)
    return Side(region._layout, region._first)


def random_boxes(rng):
    """For each of some copies, functions that give its target and its source in an array."""
    for _ in range(rng.integers(1, 5)):
        shape = [int(rng.choice([1, 2, n, rng.integers(1, n + 1)])) for n in SHAPE]
        for _ in range(rng.integers(1, 4)):  # boxes of one shape may be twins
            yield random_view(rng, shape), random_view(rng, shape)


def random_view(rng, shape):
    box = []
    for count, length in zip(shape, SHAPE, strict=True):
        step = 2 if 2 * count <= length and rng.random() < 0.1 else 1
        start = int(rng.integers(length - count * step + 1))
        box.append(slice(start, start + count * step, step))
    flips = tuple(slice(None, None, rng.choice([1] * 9 + [-1])) for _ in SHAPE)
    return lambda array: array[*box][flips]


def case(seed, place="host"):
    """Some copies into one array, the array, and what it should hold after them."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["u1", "i2", "f4", "f8", "c16"]))
    operation, scale = rng.choice([None, "sum"]), int(rng.choice([1, 1, 3]))
    factor = None if scale == 1 else np.array(scale, dtype).real.tobytes()
    arithmetic = Arithmetic(dtype, operation, factor) if operation or factor else None
    wanted, values = (rng.integers(99, size=SHAPE).astype(dtype) for _ in range(2))
    target, source = (
        put(wanted, place),
        put(values.T, place).T if seed % 3 == 0 else put(values, place),
    )
    copies = []
    for to, origin in random_boxes(rng):
        to(wanted)[...] = scale * origin(values) + (to(wanted) if operation else 0)
        copies.append(
            Copy(side(to(target)), side(origin(source)), 0, to(wanted).nbytes, arithmetic, 1)
        )
    return copies, target, wanted


@pytest.mark.parametrize("route", HOST_PATHS, indirect=True)
def test_on_the_host(route):
    for seed in range(300):
        copies, target, wanted = case(seed)
        for instruction in instructions(copies, Queueing()):
            instruction(Step(0))
        assert np.array_equal(target, wanted), seed


@needs_gpu
def test_on_a_gpu():
    for seed in range(150):
        copies, target, wanted = case(seed, "device")
        first = copies[0].target.first
        timeline = first.device.timeline(None, [first], [], lambda _: None)
        found = instructions(copies, Queueing(timeline, timeline))
        timeline.open()
        for instruction in found:
            instruction(Step(0))
        timeline.close()
        assert np.array_equal(get(target), wanted), seed


def test_the_cells_of_a_wave_may_run_in_any_order():
    for seed in range(400):
        copies, target, wanted = case(seed)
        for wave in waves(copies):
            for cell in reversed(wave):
                for copy in cell:
                    engine.copy_now(copy)
        assert np.array_equal(target, wanted), seed


@pytest.mark.parametrize("walls", [False, True])
def test_the_sums_of_a_halo_are_one_wave(walls):
    u, spans = np.zeros((12, 11, 10)), [np.s_[2:4], np.s_[0 if walls else 2 : -2], np.s_[-4:-2]]
    views = [u[box] for box in itertools.product(spans, repeat=3) if box != (spans[1],) * 3]
    sums = Arithmetic(u.dtype, "sum")
    copies = [
        Copy(side(view), side(np.ones(view.shape)), 0, view.nbytes, sums, 1) for view in views
    ]
    assert len(waves(copies)) == 1


def test_runs_that_adjoin_on_both_sides_are_joined():
    u, v = np.arange(60.0).reshape(6, 10), np.zeros((6, 12))
    copies = [Copy(side(v[:, k : k + 2]), side(u[:, k : k + 2]), 0, 96) for k in (3, 1)]
    (instruction,) = instructions(copies, Queueing())
    instruction(Step(0))
    assert "in 1 walk(s)" in str(instruction)
    assert np.array_equal(v[:, 1:5], u[:, 1:5]) and np.count_nonzero(v) == 24


@pytest.mark.parametrize("dtypes", [("f8", "i2"), ("f8", "f8")])
def test_waves_take_elements_of_two_sizes_and_sources_that_split_them(dtypes):
    target, source = np.zeros(4), np.ones(8).view("u1").reshape(-1, 2, 2)[:, 0]
    copies = []
    for dtype in map(np.dtype, dtypes):
        view = target.view(dtype)[:1]
        halves = side(source[: view.nbytes // 2])
        copies.append(Copy(side(view), halves, 0, view.nbytes, Arithmetic(dtype, "sum"), 1))
    assert waves(copies) == [[[copy]] for copy in copies]


def test_many_small_copies_are_shared_among_threads(monkeypatch):
    monkeypatch.setenv("CONVERTOR_THREADS", "3")
    u, v = np.arange(999 * 64 * 40.0).reshape(999, 64, 40), np.zeros((999, 64, 40))
    pairs = [(to[:, at], origin[:, at]) for to, origin in zip(v, u, strict=True) for at in (0, -1)]
    (instruction,) = instructions([Copy(side(a), side(b), 0, 512) for a, b in pairs], Queueing())
    instruction(Step(0))
    assert np.array_equal(v[..., ::39], u[..., ::39]) and not v[..., 1:-1].any()
