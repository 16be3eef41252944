"""`migrate` beside a serial model, with new arrays and in place."""

import gc
import signal
import time
import weakref

import numpy as np
import pytest
from hypothesis import strategies as st
from mpi4py import MPI

import transports
from tests.support.patterns import (
    assert_all_equal,
    dtypes,
    fetched,
    indices,
    laid,
    on_all_places,
    seeds,
    together,
    values,
)
from tests.support.places import NO_GPU, needs, put
from tests.support.plans import world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE

pytestmark = pytest.mark.plans

kinds = st.lists(dtypes, min_size=1, max_size=3)
sizes = st.sampled_from([1, 50, 3000, 150_000])


def destinations(rng, counts, leaving, drop):
    """For each rank. Some ranks get more than they lose, and in some steps all rows go to one."""
    homes = rng.permutation(SIZE) if rng.random() < 0.2 else range(SIZE)
    weights = rng.dirichlet([0.5] * (SIZE + drop))
    return [
        np.where(rng.random(n) < leaving, rng.choice(SIZE + drop, n, p=weights) - drop, home)
        for n, home in zip(counts, homes, strict=True)
    ]


def table(rng, counts, kinds):
    """By array and rank."""
    shapes = [rng.integers(4, size=rng.integers(3)).tolist() for _ in kinds]
    return [[values(rng, [n, *s], d) for n in counts] for d, s in zip(kinds, shapes, strict=True)]


def joined(blocks):
    return np.concatenate(blocks, dtype=blocks[0].dtype)


@on_all_places
@pytest.mark.usefixtures("counted_either_way")
@together(15, seed=seeds, kinds=kinds, most=sizes, leaving=st.sampled_from([0, 0.01, 1]))
def test_new_arrays(place, seed, kinds, most, leaving):
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    counts, drop = rng.integers(most + 1, size=SIZE), seed % 2
    ranks, model = destinations(rng, counts, leaving, drop), table(rng, counts, kinds)
    arrays = [laid(blocks[RANK], mine.choice(["host", place, place]), mine) for blocks in model]
    moved = transports.migrate(world(), indices(ranks[RANK], place, mine), *arrays, drop=drop)
    assert_all_equal(moved, [joined(each)[joined(ranks) == RANK] for each in model])
    assert_all_equal(arrays, [each[RANK] for each in model])
    assert list(map(type, moved)) == list(map(type, arrays))


@on_all_places
@together(12, seed=seeds, kinds=kinds, most=sizes)
def test_many_steps_in_place(place, seed, kinds, most):
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    counts = rng.integers(most + 1, size=SIZE)
    model = table(rng, counts, kinds)
    homes = np.arange(SIZE).repeat(counts)  # of each id, or -1
    given = [np.flatnonzero(homes == RANK), *(blocks[RANK] for blocks in model)]
    arrays = [
        laid(each, place if seed % 4 else mine.choice(["host", place]), mine) for each in given
    ]
    model = [np.arange(len(homes)), *map(joined, model)]
    for _ in range(4 if place == "opencl" else 12):
        drop, leaving = rng.random() < 0.3, rng.choice([0, 0.01, 0.1, 0.5, 1])
        ids = [np.flatnonzero(homes == rank) for rank in range(SIZE)]
        homes[joined(ids)] = joined(destinations(rng, map(len, ids), leaving, int(drop)))
        ranks = indices(homes[fetched(arrays[0])], place, mine)
        arrays = transports.migrate(world(), ranks, *arrays, overwrite=True, drop=drop)
        ids = fetched(arrays[0])
        assert_all_equal([np.sort(ids)], [np.flatnonzero(homes == RANK)])
        assert_all_equal(arrays, [each[ids] for each in model])


def step(*arrays, sent=0, dropped=0, place="host"):
    """In place. Rank 0 sends its first rows to the last rank, and each drops its next ones."""
    ranks = np.full(len(arrays[0]), RANK)
    ranks[: sent * (RANK == 0)] = SIZE - 1
    ranks[sent : sent + dropped] = -1
    return transports.migrate(world(), put(ranks, place), *arrays, overwrite=True, drop=True)


def test_rows_that_stay_are_not_copied_but_for_those_that_fill_holes():
    (result,) = step(u := np.arange(10), dropped=2)
    assert np.shares_memory(result, u) and result.tolist() == [9, 8, 2, 3, 4, 5, 6, 7]


@on_all_places
def test_the_order_repeats_on_every_run_and_in_every_memory(place):
    ranks = np.random.default_rng(RANK).integers(-1, SIZE, 30_000 + 5000 * RANK)
    runs = [
        transports.migrate(
            world(), put(ranks, each), put(np.arange(len(ranks)), each), overwrite=True, drop=True
        )
        for each in ("host", place)
    ]
    assert_all_equal(runs[1], runs[0])


@pytest.mark.skipif(SIZE == 1, reason="rows must come from somewhere")
def test_only_the_returned_array_has_room_to_spare():
    is_last = RANK == SIZE - 1
    whole = np.arange(200)
    (first,) = step(whole[:100], sent=1)
    assert (whole[100:] == np.arange(100, 200)).all()
    (second,) = step(first, sent=1)
    assert np.shares_memory(first, second)
    kept = second.copy()
    for other in second[:50], second[:], first:  # which is used up
        (grown,) = step(other if is_last else other.copy(), sent=1)
        assert not (is_last and np.shares_memory(grown, second))
    assert (second == kept).all()
    second.resize((len(second), 1))  # so it is no longer what was returned
    (third,) = step(second, sent=1)
    assert third.shape == (len(second) + is_last - (RANK == 0), 1)


@pytest.mark.skipif(SIZE == 1, reason="rows must come from somewhere")
def test_rows_that_a_result_has_left_behind_are_the_programs_again():
    whole = np.arange(100)
    (result,) = step(whole, dropped=10)
    whole[90:] = -1
    step(result, sent=5)
    assert (whole[90:] == -1).all()


def test_a_store_goes_with_its_result_and_shrinks_with_its_rows():
    (u,) = step(np.broadcast_to(1.0, 100_000))
    store = weakref.ref(u.base)
    gc.disable()
    try:
        (u,) = step(u, dropped=99_000)
        assert store() is None and u.base.nbytes < 10_000 and u.tolist() == [1] * 1000
        store = weakref.ref(u.base)
        del u
        assert store() is None
        (u,) = step(np.ones(100_000), dropped=100_000)
        assert u.base.nbytes < 10_000
    finally:
        gc.enable()


@on_all_places
def test_arrays_that_overlap_are_copied(place):
    u = put(np.arange(12).reshape(6, 2), place)
    a, b, c = step(u, u[:, 1], u, dropped=2, place=place)
    wanted = np.arange(12).reshape(6, 2)[[5, 4, 2, 3]]
    assert_all_equal([a, b, c, u], [wanted, wanted[:, 1], wanted, np.arange(12).reshape(6, 2)])


def test_arrays_that_are_read_only_or_overlap_themselves_are_copied():
    memory, fixed = np.arange(7), np.arange(6)
    fixed.flags.writeable = False
    a, b = step(np.lib.stride_tricks.as_strided(memory, (6, 2), (8, 8)), fixed, dropped=1)
    assert a[:, 1].tolist() == [6, 2, 3, 4, 5] and b.tolist() == [5, 1, 2, 3, 4]
    assert memory.tolist() == [*range(7)] and fixed.tolist() == [*range(6)]


@on_all_places
def test_the_destinations_may_be_one_of_the_arrays(place):
    ranks = put(np.arange(50_000) % SIZE, place)
    (result,) = transports.migrate(world(), ranks, ranks, overwrite=True)
    assert_all_equal([result], [np.full(SIZE * len(range(RANK, 50_000, SIZE)), RANK)])


@on_all_places
@pytest.mark.usefixtures("counted_either_way")
def test_a_mistake_on_one_rank_changes_no_array(place):
    ranks, u = np.full(5000, NEXT, "i4"), put(np.arange(5000), place)
    ranks[4321] = -7 if RANK == 0 else NEXT
    with pytest.raises(ValueError, match=r"rank 0, .* got -7 at index 4321; with drop=True"):
        transports.migrate(world(), put(ranks, place), u, overwrite=True)
    assert_all_equal([u], [np.arange(5000)])


@on_all_places
@pytest.mark.usefixtures("counted_either_way")
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_rank_without_rows_takes_the_dtypes_of_the_others(place, overwrite):
    wanted = [np.arange(SIZE, dtype="i2"), np.ones((SIZE, 2, 3), "c8")]
    if RANK == SIZE - 1:
        ranks, arrays = range(SIZE), [put(each, place) for each in wanted]
    else:
        ranks, arrays = [], [np.array([], object), put(np.empty((0, 5)), place)]
    moved = transports.migrate(world(), ranks, *arrays, overwrite=overwrite)
    assert_all_equal(moved, [each[RANK : RANK + 1] for each in wanted])
    assert type(moved[1]) is type(arrays[1])


def test_ranks_that_all_have_no_rows_keep_their_own_dtypes():
    (moved,) = transports.migrate(world(), [], u := np.empty((0, RANK), f"i{1 << RANK % 4}"))
    assert (moved.shape, moved.dtype) == (u.shape, u.dtype)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("rank", [NEXT, RANK, MPI.PROC_NULL], ids=["next", "own", "none"])
def test_one_rank_for_all_of_many_rows(rank, overwrite):
    u = np.arange(100_000 + RANK) + RANK / 8
    (moved,) = transports.migrate(world(), rank, u, overwrite=overwrite, drop=True)
    source = RANK if rank == RANK else PREVIOUS
    assert_all_equal([np.sort(moved)], [np.arange((100_000 + source) * (rank >= 0)) + source / 8])


def test_a_subclass_keeps_its_attributes_in_place():
    class Measured(np.ndarray):
        def __array_finalize__(self, original):
            self.unit = getattr(original, "unit", None)

    u = np.ones(9).view(Measured)
    for unit in "kpc", "pc", "m":
        u.unit = unit
        (u,) = step(u, sent=2)
        assert type(u) is Measured and u.unit == unit


@pytest.mark.torch
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs("device"))])
@pytest.mark.skipif(SIZE != 2 and bool(NO_GPU), reason="PyTorch takes seconds to load")
def test_tensors_in_place(device):
    torch = pytest.importorskip("torch")
    u = torch.arange(6 * (RANK == 0), dtype=torch.bfloat16 if RANK == 0 else None, device=device)
    for _ in range(2):
        ranks = torch.full(u.shape, RANK, device=device)
        ranks[: 2 * (RANK == 0)] = SIZE - 1
        before, version = u, u._version
        (u,) = transports.migrate(world(), ranks, u, overwrite=True)
    assert u.dtype == torch.bfloat16 and u.device.type == device
    assert sorted(world().allreduce(u.tolist())) == [*range(6)]
    assert before._version > version or SIZE == 1 or 0 < RANK < SIZE - 1


def test_another_memcpy_module_moves_the_rows(monkeypatch):
    monkeypatch.setenv("CONVERTOR_MEMCPY", "numpy")
    assert step(np.arange(5), dropped=1)[0].tolist() == [4, 1, 2, 3]


@pytest.mark.skipif(SIZE == 1, reason="it takes a peer to wait for")
def test_after_ctrl_c_the_peers_finish():
    class Slow(np.ndarray):
        def __array_finalize__(self, original):
            time.sleep(0.3 * (RANK == 1 and is_armed))

    def interrupt(*_):
        raise KeyboardInterrupt

    is_armed, u = False, np.full(100_000, RANK)
    u, is_armed = u.view(Slow), True
    world().Barrier()
    if RANK == 2 % SIZE:
        previous = signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.15)
        with pytest.raises(KeyboardInterrupt):
            transports.migrate(world(), NEXT, u)
        signal.signal(signal.SIGALRM, previous)
    else:
        assert (np.asarray(transports.migrate(world(), NEXT, u)[0]) == PREVIOUS).all()
    assert transports.migrate(world(), NEXT, np.full(3, RANK))[0].tolist() == [PREVIOUS] * 3
