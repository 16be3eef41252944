"""Plans that are asked for again, and what else a pattern's plan can be asked for."""

import copy
import gc
import time
import weakref

import numpy as np
import pytest
from hypothesis import strategies as st
from mpi4py import MPI

import transports
from tests.support.gpu import busy
from tests.support.patterns import assert_all_equal, laid, on_all_places, seeds, together
from tests.support.places import NO_GPU, get, needs, needs_cuda, put
from tests.support.plans import committed, on_every_route, on_one_node, world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from transports.node import pending
from transports.node.context import Context
from transports.plans import remembered

pytestmark = pytest.mark.plans

with_a_peer = pytest.mark.skipif(SIZE == 1, reason="it has no peer")


def field(shape=(4, 3), dtype="f8", offset=0):
    return np.full(shape, RANK + offset, dtype)


def is_filled(u, offset=0):
    u = get(u)
    return (u[0] == PREVIOUS + offset).all() and (u[-1] == NEXT + offset).all()


def channel(plan):
    """A weak reference to what a remembered plan has kept."""
    return weakref.ref(plan._table.channel)


@on_every_route
def test_a_plan_that_is_asked_for_again_is_the_same_and_keeps_no_array(ring, place, via):
    first = None
    for step in range(4):
        u = put(field(offset=step), place) if step < 2 else put(field((3, 4), offset=step), place).T
        plan = transports.halo(ring, u, via=via)
        first = first or channel(plan)
        plan()
        assert is_filled(u, step) and first() is channel(plan)()
        if place == "host":
            u = weakref.ref(u)
        plan.Free() if (step + RANK) % 2 else None
        del plan
        assert place != "host" or u() is None


def test_plans_that_are_made_from_another_are_remembered_too(ring):
    def channels(u):
        with transports.ghosts(ring, u, rows=[0], owners=NEXT, sources=np.array([1])) as plan:
            others = plan.reversed(op=MPI.SUM), plan.adjoint(), plan.like(field((4, 2), "i1"))
            return [channel(each)() for each in (plan, *others, others[2].reversed())]

    first = channels(field())
    assert len(set(first)) == 5 and channels(field()) == first


def test_a_new_plan_takes_three_rounds_after_the_reduction(ring, monkeypatch):
    def counting(method):
        return lambda *arguments: rounds.append(method) or method(*arguments)

    plan, rounds, u = transports.halo(ring, field()), [], field((5, 3))
    for name in "raise_on_all_ranks", "exchanging", "gathering":
        monkeypatch.setattr(Context, name, counting(getattr(Context, name)))
    for ask in (
        lambda: transports.halo(ring, u),
        lambda: transports.halo(ring, [u], starts=[(3 * RANK,)], via="mpi"),
        lambda: transports.redistribute(ring, u, (5 * RANK, 0), u + 1, (0, 0)),
        lambda: transports.ghosts(ring, u, rows=[0], owners=NEXT, sources=[1]),
        plan.adjoint,
        lambda: plan.like(field(4)),
    ):
        rounds.clear()
        ask().Free(), ask().Free()
        assert len(rounds) == 3


def test_each_part_of_the_key_counts(ring):
    u, v, rows = field(), field(), np.array([0])
    asks = [
        lambda: transports.halo(ring, u),
        lambda: transports.halo(ring, u, v),
        lambda: transports.halo(ring, u, u),
        lambda: transports.halo(ring, u.view("i8")),
        lambda: transports.halo(ring, u[:, :2]),
        lambda: transports.halo(ring, u, width=[(0, 1)]),
        lambda: transports.halo(ring, u, staggered=0),
        lambda: transports.halo(ring, u, via="mpi"),
        lambda: transports.halo(ring, u).reversed(),
        lambda: transports.halo(ring, u).reversed(op="max"),
        lambda: transports.ghosts(ring, u, rows=rows, owners=NEXT, sources=[1]),
    ]
    channels = [channel(ask())() for ask in asks]
    assert len(set(channels)) == len(asks) and [channel(ask())() for ask in asks] == channels
    rows[0] = 3
    asks[-1]()()
    assert u[:, 0].tolist() == [RANK, RANK, RANK, NEXT]


def test_live_plans_share_nothing(ring):
    arrays = [field(offset=k) for k in range(3)]
    for _ in range(2):
        plans = [transports.halo(ring, u) for u in arrays]
        transports.Prequest.Startall(plans)
        transports.Request.Waitall(plans)
        assert len({channel(plan)() for plan in plans}) == 3
        assert all(is_filled(u, k) for k, u in enumerate(arrays))
        del plans


@on_all_places
@together(10, seed=seeds, via=st.sampled_from([None, "mpi"]))
def test_ranks_drop_their_plans_at_any_time_and_change_their_minds_alone(place, seed, via):
    """A rank's own block is often the same while another's is not."""
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    ring, kept, counts = MPI.COMM_WORLD.Create_cart([SIZE], [True]), [], np.full(SIZE, 2)
    for step in range(30 if place == "host" else 8):
        if rng.random() < 0.5:
            counts[rng.integers(SIZE)] = rng.integers(1, 4)
        whole = np.arange(counts.sum() * 2.0).reshape(-1, 2) + step
        wanted = whole.take(counts[:RANK].sum() + np.arange(-2, counts[RANK] + 2), 0, mode="wrap")
        u = laid(np.pad(wanted[2:-2], [(2, 2), (0, 0)]), place, mine)
        kept.append(transports.halo(ring, u, width=2, via=via))
        kept[-1]()
        assert_all_equal([u], [wanted])
        while kept and mine.random() < 0.7:
            plan = kept.pop(mine.integers(len(kept)))
            mine.choice([plan.Free, plan.Free, plan.Test, plan.Cancel])()
            del plan
    ring.Free()


@with_a_peer
@on_one_node
def test_a_wait_for_a_peer_that_has_dropped_a_remembered_plan_raises(ring):
    transports.halo(ring, u := field())()
    if RANK:
        transports.halo(ring, u)
    else:
        with pytest.raises(MPI.Exception, match="too early"):
            transports.halo(ring, u)()
    transports.halo(ring, u := field(offset=1))()
    assert is_filled(u, 1)


@with_a_peer
def test_a_step_that_only_one_rank_took_reaches_no_later_plan(ring):
    def plan_for(src, dst):
        sides = (src, 0, None, None) if RANK == 0 else (None, None, dst, 0)
        return transports.redistribute(ring, *sides, via="mpi")

    plan_for(np.ones(2), dst := np.zeros(2))()
    plan = plan_for(np.full(2, 2.0), dst)
    if RANK == 0:
        plan()
    del plan
    plan_for(np.full(2, 3.0), dst)()
    if RANK:
        Context.of(ring).comm.Recv(stray := np.zeros(2), 0)  # or a later communicator may get it
        assert dst.tolist() == [3, 3] and stray.tolist() == [2, 2]


@pytest.mark.parametrize("via", [None, "mpi"])
def test_a_plan_in_a_cycle_is_forgotten(ring, via):
    for step in range(3):
        cycle = [transports.halo(ring, u := field(offset=step), via=via)]
        cycle.append(cycle)
        cycle[0]()
        assert is_filled(u, step)
        first = channel(cycle[0])
        del cycle
        gc.collect(1)
        assert first() is None


def test_a_communicator_remembers_32_until_it_is_freed():
    ring = MPI.COMM_WORLD.Create_cart([SIZE], [True])
    channels = [channel(transports.halo(ring, field((4, length)))) for length in range(1, 41)]
    assert [each() is not None for each in channels] == [False] * 8 + [True] * 32
    plan = transports.halo(ring, u := field())
    ring.Free()
    plan.reversed(op="sum")()
    del plan
    assert u[1, 0] == RANK + PREVIOUS and not any(each() for each in channels)


@with_a_peer
@on_one_node
def test_remembered_plans_have_a_bound_and_expire(ring):
    def taken():
        ring.Barrier(), pending.sweep(thorough=True)
        return ring.allreduce(committed(), MPI.MAX) - before

    before = 0
    gc.collect(), pending.give_back_idle_memory(), ring.Barrier(), pending.give_back_idle_memory()
    before, u = taken(), np.zeros((3, 100_000))
    for _ in range(2):
        channels = [channel(transports.halo(ring, u[:, k:])) for k in range(30)]
    assert 10 < sum(each() is not None for each in channels) < 30
    assert taken() < 1.1 * remembered.IDLE_BYTES
    for _ in range(2):
        pending.trim(time.monotonic()), taken()
    assert taken() <= 0 and not any(each() for each in channels)


@needs_cuda
def test_a_plan_that_a_graph_has_captured_is_not_given_to_another(ring):
    import cupy

    u, v = cupy.asarray(field()), cupy.asarray(field(offset=1))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        plan = transports.halo(ring, u)
        stream.begin_capture()
        plan()
        graph, first = stream.end_capture(), plan._table.channel
        del plan
        plan = transports.halo(ring, v)
        graph.launch(), plan(), stream.synchronize()
        assert plan._table.channel is not first and is_filled(u) and is_filled(v, 1)


@needs_cuda
def test_a_remembered_plan_runs_on_the_stream_that_is_asked_for(ring):
    import cupy

    streams, channels = [None, cupy.cuda.Stream(), cupy.cuda.Stream()], []
    for step, stream in enumerate(2 * streams):
        plan = transports.halo(ring, u := cupy.asarray(field(offset=step)), stream=stream)
        plan()
        channels.append(channel(plan)())
        del plan
        assert is_filled(u, step)
    assert len(set(channels)) == 3 and channels[:3] == channels[3:]


@needs_cuda
@on_one_node
def test_a_peer_may_drop_its_plan_before_its_stream_has_reached_the_step(ring):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        for step in range(3):
            plan = transports.halo(ring, u := cupy.asarray(field(offset=step)))
            with busy(stream):
                for turn in range(SIZE):
                    if turn == RANK:
                        plan()
                        del plan
                    ring.Barrier()
            assert is_filled(u, step)


def test_a_plan_cannot_be_copied(ring):
    with pytest.raises(TypeError, match="a plan is linked to other ranks"):
        copy.deepcopy(transports.halo(ring, field()))


def test_with_frees_a_plan(ring):
    with pytest.raises(KeyError), transports.halo(ring, u := field()) as plan:
        plan()
        raise KeyError
    assert is_filled(u) and not plan
    with pytest.raises(MPI.Exception, match="freed"):
        plan.like(u)


def test_other_arrays_that_do_not_fit_leave_the_plan_usable(ring):
    u, v, levels = field(), field(), field((4, 3, 2))
    plan = transports.halo(ring, u, v)
    for arrays, error, text in (
        ([u], ValueError, "2 array"),
        ([u, v[:, 1:]], ValueError, "shape"),
        ([u, v.view("i8")], ValueError, "int64"),
        ([u, u[::-1]], ValueError, "overlaps"),
        ([u, np.broadcast_to(v, v.shape)], BufferError, "read-only"),
        ([u, np.lib.stride_tricks.as_strided(v, strides=(8, 0))], ValueError, "overlaps itself"),
    ):
        for call in plan, plan.Start:
            with pytest.raises(error, match=text):
                call(*arrays)
    plan(levels[..., 1], levels[:, ::-1, 0])
    assert is_filled(levels) and (u == RANK).all()
    for step in range(2, 40):  # more strides than a plan keeps the tables of
        plan(wide := field((4, 3 * step))[:, ::step], v)
        assert is_filled(wide)
    plan()
    assert is_filled(u)


def test_fields_of_records_leave_the_others_alone(ring):
    records = np.zeros(4, "i2,f8,f4")
    for name in records.dtype.names:
        records[name] = RANK + 1
    transports.halo(ring, records[["f0", "f2"]])()
    assert records[0].tolist() == (PREVIOUS + 1, RANK + 1, PREVIOUS + 1)


def test_like_refuses_what_does_not_fit_on_all_ranks(ring):
    plan = transports.halo(ring, field((5, 3)), staggered=0)
    with pytest.raises(ValueError, match=r"rank 0, arrays.1. .* must have the lengths \(5,\)"):
        plan.like(field(5), field(5 if RANK else 4))
    with pytest.raises(ValueError, match="like takes src and dst"):
        transports.redistribute(ring, field(), (4 * RANK, 0), field(), (0, 0)).like(field())
    with pytest.raises(TypeError, match="needs the plan of a pattern"):
        world().Exchange_init([], []).like(field())
    other = plan.like(u := field((5, 2, 2), "i1"))
    plan.Free()
    other()
    assert u[:, 1, 1].tolist() == [PREVIOUS, RANK, RANK, NEXT, NEXT]


@with_a_peer
def test_ranks_that_ask_different_things_of_a_plan_all_raise(ring):
    plan, other = transports.halo(ring, field()), transports.halo(ring, field(), width=0)
    with pytest.raises(ValueError, match="direction is backwards, but on rank 1, forwards"):
        plan.like(field()) if RANK else plan.reversed()
    with pytest.raises(ValueError, match="number of the plan"):
        (other if RANK else plan).reversed()
    with pytest.raises(ValueError, match="receives that overlap"):
        transports.halo(ring, field((3, 2))).reversed().adjoint()


@on_all_places
def test_apply_leaves_its_arguments_alone(ring, place):
    u, v = put(field(), place), put(field((3, 4), "i4"), place).T
    results = transports.halo(ring, u, v).apply(u, v)
    assert type(results) is tuple and list(map(type, results)) == [type(u)] * 2
    assert all(map(is_filled, results)) and results[1].strides == v.strides
    assert (get(u) == RANK).all() and (get(v) == RANK).all()
    plan = transports.ghosts(ring, u, rows=[0, 3], owners=[PREVIOUS, NEXT], sources=[1, 1])
    assert is_filled(plan.apply(u)) and (get(u) == RANK).all()


def test_apply_of_a_transpose_takes_the_side_that_it_reads(ring):
    src, dst = [field(2), field(2, "i4")], [np.ones(3), np.ones(3, "i4")]
    plan = transports.redistribute(ring, src, 2 * RANK, dst, 2 * SIZE - 2, gaps=True)
    first, second = plan.apply(src)
    assert first.tolist() == second.tolist() == [SIZE - 1, SIZE - 1, 0] and second.dtype == "i4"
    sums = plan.reversed(op="sum").apply(*dst)
    assert [each.tolist() for each in sums] == [[SIZE * (RANK == SIZE - 1)] * 2] * 2
    with pytest.raises(ValueError, match="takes only src"):
        plan.apply(src, dst)
    with pytest.raises(ValueError, match="a sum or none, not 'max'"):
        plan.reversed(op="max").apply(dst)


@on_all_places
def test_apply_of_listed_pieces_gives_the_plans_strides(place):
    u = put(field((4, 6)), place)[:, ::2]
    sends, receives = [(u[1], NEXT), (u[2], PREVIOUS, 1)], [(u[0], PREVIOUS), (u[3], NEXT, 1)]
    plan = world().Exchange_init(sends, receives, arrays=[u])
    result = plan.apply(put(field(offset=5), place))
    assert result.strides == u.strides
    dense = put(field(), place)
    transports.redistribute(MPI.COMM_SELF, result, (0, 0), dense, (0, 0))()
    assert is_filled(dense, 5)
    for arrays, text in ([u[:2]], "hold all its pieces"), ([u, u], "do not overlap"):
        with pytest.raises(ValueError, match=text):
            world().Exchange_init(sends, receives, arrays=arrays).apply(*arrays)


@pytest.mark.torch
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs("device"))])
@pytest.mark.skipif(SIZE != 2 and bool(NO_GPU), reason="PyTorch takes seconds to load")
def test_tensors_take_the_places_of_other_arrays(ring, device):
    torch = pytest.importorskip("torch")
    u = put(field(), "host" if device == "cpu" else "device")
    tensor = torch.full((3, 4), RANK, dtype=torch.float64, device=device).T
    result = transports.halo(ring, u).apply(tensor)
    assert is_filled(result.cpu().numpy()) and result.stride() == tensor.stride()
    version = tensor._version
    transports.halo(ring, tensor)()
    assert is_filled(tensor.cpu().numpy()) and tensor._version > version
    plan = transports.redistribute(ring, u, (4 * RANK, 0), u.copy(), (4 * NEXT, -1), gaps=True)
    assert plan.apply(tensor)[1].tolist() == [0, NEXT, NEXT]
    tensor = weakref.ref(tensor)
    assert tensor() is None
