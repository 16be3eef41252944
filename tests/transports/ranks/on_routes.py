"""`route` beside a serial model, with its reverse and its adjoint."""

import weakref

import numpy as np
import pytest
from hypothesis import strategies as st
from mpi4py import MPI

import transports
from tests.support.patterns import (
    assert_all_equal,
    fetched,
    indices,
    laid,
    on_all_places,
    seeds,
    together,
)
from tests.support.places import needs_cuda, put
from tests.support.plans import NODES, routes, world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from tests.transports.ranks.on_migration import joined, kinds, table
from transports.core.transfer import count_abandoned
from transports.node import pending

pytestmark = pytest.mark.plans

is_one_node = len(set(NODES)) == 1
on_every_route = routes(
    ("host", None),
    ("host", "shared" if is_one_node else "mpi"),
    ("opencl", None),
    ("opencl", "mpi"),
    ("device", None),
    ("device", "mpi"),
)
either_way = pytest.mark.parametrize("via", [None, "mpi"])


def add_at(array, rows, terms):
    for name in array.dtype.names or [...]:
        np.add.at(array[name], rows, terms[name])
    return array


@on_every_route
@together(12, seed=seeds, kinds=kinds, most=st.sampled_from([1, 50, 3000, 40_000]))
def test_out_and_back(place, via, seed, kinds, most):
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    counts, form, drop = rng.integers(most + 1, size=SIZE), seed % 3, seed % 2
    rows = [
        [np.arange(n), np.flatnonzero(rng.random(n) < 0.3), rng.integers(-n, n or 1, 2 * n)][form]
        for n in counts
    ]
    ranks = [rng.integers(-drop, rng.integers(SIZE) + 1, len(each)) for each in rows]
    model = table(rng, counts, kinds)
    arrays = [laid(blocks[RANK], place, mine) for blocks in model]
    mask = put(np.isin(range(counts[RANK]), rows[RANK]), mine.choice(["host", place]))
    given = [None, mask, indices(rows[RANK], place, mine)][form]
    to = indices(ranks[RANK], place, mine)
    plan = transports.route(world(), to, *arrays, rows=given, drop=drop, via=via)

    sent = [joined([a[r] for a, r in zip(blocks, rows, strict=True)]) for blocks in model]
    wanted = [each[joined(ranks) == RANK] for each in sent]
    assert plan.count == len(wanted[0])
    results = plan.apply(*arrays)
    assert_all_equal(results if len(kinds) > 1 else [results], wanted)
    results = [laid(np.zeros_like(each), place, mine) for each in wanted]
    plan(*arrays, *results)
    assert_all_equal([*arrays, *results], [*(blocks[RANK] for blocks in model), *wanted])
    if place == "opencl" and seed % 4:
        return

    went = rows[RANK][ranks[RANK] >= 0]
    back = plan.reversed(op="sum")
    sums = back.apply(*results)
    wanted = [add_at(np.zeros_like(each[RANK]), went, each[RANK][went]) for each in model]
    assert_all_equal(sums if len(kinds) > 1 else [sums], wanted)
    back(*arrays, *results)
    assert_all_equal(arrays, [add_at(each[RANK].copy(), went, each[RANK][went]) for each in model])


@on_every_route
@pytest.mark.parametrize("count", [7, 90_000])
def test_the_adjoint_is_the_transpose(place, via, count):
    rng = np.random.default_rng(RANK)
    x = rng.integers(9, size=(count, 2)).astype(float)
    rows, ranks = rng.integers(count, size=count), rng.integers(SIZE, size=count)
    plan = transports.route(world(), ranks, put(x, place), rows=rows, via=via)
    y = rng.integers(9, size=(plan.count, 2)).astype(float)
    adjoint, ours, theirs = plan.adjoint(), put(x, place), put(y, place)
    forth, back = fetched(plan.apply(ours)), fetched(adjoint.apply(theirs))
    assert world().allreduce(np.vdot(forth, y)) == world().allreduce(np.vdot(x, back))
    assert_all_equal([ours, theirs, adjoint.adjoint().apply(ours)], [x, y, forth])
    adjoint(ours, theirs)
    assert_all_equal([ours, theirs], [x + back, 0 * y])


@either_way
@on_all_places
def test_sums_repeat_bit_for_bit_whatever_the_transport_and_the_sizes(place, via):
    """Each rank gets the first rows, and a higher rank more of them. The own terms come first."""
    lengths = [min(10 ** (2 + 2 * rank), 30_000) for rank in range(SIZE)]
    rows, ranks = joined([np.arange(n) for n in lengths]), np.arange(SIZE).repeat(lengths)
    x = put(np.full(30_000, 0.1), place)
    plan = transports.route(world(), ranks, x, rows=rows, via=via)
    terms = [np.random.default_rng(rank).normal(size=n) for rank, n in enumerate(lengths)]
    plan.reversed(op="sum")(x, put(np.tile(terms[RANK], SIZE), place))
    wanted = np.full(30_000, 0.1)
    for rank in sorted(range(SIZE), key=lambda rank: rank != RANK):
        wanted[: lengths[rank]] += terms[rank]
    assert_all_equal([x], [wanted])


@either_way
@on_all_places
@pytest.mark.parametrize("count", [4, 90_000])
def test_results_may_lie_in_the_array_that_is_sent(place, via, count):
    start = np.arange(2.0 * count) + RANK / 8
    x = put(start, place)
    plan = transports.route(world(), NEXT, x, rows=range(count), via=via)
    plan(x, x[count:])
    assert_all_equal([x], [np.r_[start[:count], np.arange(count) + PREVIOUS / 8]])
    plan.reversed(op="sum")(x, x[count:])
    assert_all_equal([x[:count]], [2 * start[:count]])
    transports.route(world(), NEXT, x := put(start, place), via=via)(x, x)
    assert_all_equal([x], [np.arange(2.0 * count) + PREVIOUS / 8])


@either_way
def test_a_plan_keeps_no_array_and_needs_them_all_in_a_step(via):
    x = np.full((3, 2), RANK)
    plan, reference = transports.route(world(), NEXT, x, via=via), weakref.ref(x)
    result = plan.apply(x)
    for step in plan, plan.Start, lambda: plan(result), lambda: plan.Startall([plan]):
        with pytest.raises(ValueError, match=r"takes its 1 array.* and then as many results"):
            step()
    with pytest.raises(ValueError, match=r"array 1 has shape \(2, 2\)"):
        plan(x, result[:2])
    with pytest.raises(BufferError, match="read-only"):
        plan(x, np.broadcast_to(0, x.shape))
    with pytest.raises(ValueError, match="overlaps itself"):
        plan(x, np.lib.stride_tricks.as_strided(result, strides=(0, 8)))
    with pytest.raises(ValueError, match="apply takes only"):
        plan.apply(x, result)
    plan.Start(x, result := np.zeros_like(x))
    del x
    plan.Wait()
    assert reference() is None and (result == PREVIOUS).all()


@either_way
@on_all_places
def test_like_takes_the_arrays_that_are_sent(place, via):
    plan = transports.route(world(), [NEXT, NEXT], np.zeros(3), rows=[2, 0], via=via)
    flags, v = put(np.array([1, 2, 3], "u1"), place), np.full((3, 2), RANK + 0.5)
    wanted = [np.array([3, 1], "u1"), np.full((2, 2), PREVIOUS + 0.5)]
    assert_all_equal(results := plan.like(flags, v).apply(flags, v), wanted)
    assert_all_equal([plan.reversed().like(results[0]).apply(results[0])], [np.uint8([1, 0, 3])])
    with pytest.raises(ValueError, match="must have 3 rows, got 2"):
        plan.like(v[: 3 - (RANK == 0)])


@either_way
@pytest.mark.usefixtures("counted_either_way")
def test_a_rank_without_rows_takes_the_dtypes_of_the_others(via):
    whole = np.arange(2 * SIZE, dtype="i2").reshape(SIZE, 2)
    ranks, x = (range(SIZE), whole) if RANK == 0 else ([], np.array([]))
    plan = transports.route(world(), ranks, x, via=via)
    assert_all_equal([result := plan.apply(x)], [whole[RANK : RANK + 1]])
    plan(x, result)
    assert_all_equal([plan.reversed(op="sum").apply(result)], [whole[: len(x)]])


def test_mistakes_in_a_reverse_raise_on_all_ranks():
    plan = transports.route(world(), [0, 0], np.zeros(2, "U1"), rows=[1, int(RANK == 0)])
    other = transports.route(world(), NEXT, np.zeros(2))
    with pytest.raises(ValueError, match="rank 0, op must be"):
        other.reversed(op="plus" if RANK == 0 else "sum")
    with pytest.raises(ValueError, match="cannot compute on the strings"):
        plan.reversed(op="sum")
    with pytest.raises(ValueError, match="rank 0, receives that overlap"):
        plan.reversed().adjoint()
    with pytest.raises(ValueError, match="apply starts from zeros"):
        other.reversed(op="max").apply(np.zeros(2))
    if SIZE > 1:
        with pytest.raises(ValueError, match="differ in the plan"):
            (other if RANK else plan).reversed()
        with pytest.raises(ValueError, match="or in op"):
            other.reversed("sum" if RANK else None)


def test_plans_run_at_once_and_end_in_any_order():
    arrays = [np.full(count, RANK + count) for count in (5, 100_000, 6)]
    plans = [transports.route(world(), NEXT, each) for each in arrays]
    results = list(map(np.zeros_like, arrays))
    for plan, array, result in zip(plans, arrays, results, strict=True):
        plan.Start(array, result)
    assert "40 bytes, " + ("mpi" if SIZE > 1 else "local") in plans[0].explain(steps=True)
    for plan in plans[:: 1 if RANK % 2 else -1]:
        plan.Wait()
    assert_all_equal(results, [each - RANK + PREVIOUS for each in arrays])


def test_a_step_goes_on_when_its_plan_is_dropped():
    x, result = np.full((100_000, 2), RANK)[:, 0], np.full(100_000, -1)
    plan = transports.route(world(), NEXT, x)
    others = count_abandoned()
    plan.Start(x, result)
    if RANK == 0:
        del plan
    else:
        plan.Wait()
    while result[-1] < 0 or count_abandoned() > others:
        pending.sweep(True, True)
    assert (result == PREVIOUS).all()


@pytest.mark.skipif(SIZE == 1, reason="it takes a peer to wait for")
def test_cancel_ends_a_wait_for_a_peer_that_never_starts():
    x = np.zeros(3 * (RANK > 0))
    plan = transports.route(world(), 0, x)
    if RANK == 0:
        plan.Start(x, np.zeros(plan.count))
        assert not plan.Test()
        plan.Cancel()
        with pytest.raises(MPI.Exception, match="cancelled"):
            plan.apply(x)


@needs_cuda
@pytest.mark.parametrize("via", [None, "ipc" if is_one_node else "mpi"])
def test_a_step_is_ordered_on_its_stream(via):
    import cupy

    stream, x = cupy.cuda.Stream(non_blocking=True), cupy.zeros((200_000, 3))
    plan = transports.route(
        world(), NEXT, x, rows=cupy.arange(0, len(x), 200), stream=stream, via=via
    )
    result = cupy.zeros((plan.count, 3))
    cupy.cuda.Device().synchronize()
    with stream:
        for _ in range(200):
            x += RANK + 1
    plan(x, result)
    with stream:
        assert (result == 200 * (PREVIOUS + 1)).all()
    with pytest.raises(ValueError, match="stream must be"):
        transports.route(world(), NEXT, x, stream="default" if RANK == 0 else None)
