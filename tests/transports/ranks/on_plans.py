"""Each rank's plan sends to the next one in a ring."""

import gc
import time

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from tests.support.places import get, put
from tests.support.plans import NODES, committed, on_every_route, on_one_node, routes, world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from transports.node import pending

pytestmark = pytest.mark.plans


def field(rank, shape=(5, 6)):
    return np.arange(np.prod(shape), dtype="f8").reshape(shape) + 1000 * rank


def ring(u, comm=None, **options):
    return (comm or world()).Exchange_init([(u[:, -2], NEXT)], [(u[:, 0], PREVIOUS)], **options)


def has_arrived(u, offset=0):
    return np.array_equal(get(u)[:, 0], field(PREVIOUS)[:, -2] + offset)


def test_wrapped_and_connected_communicators_make_plans(comm):
    plan = ring(u := field(RANK), comm)
    assert isinstance(plan, transports.Prequest) and plan.Test()
    assert plan() is None and has_arrived(u)


def waitany(plans):
    left = {0, 1}
    while (index := transports.Request.Waitany(plans)) != MPI.UNDEFINED:
        left.remove(index)
    assert not left


def polled(plans):
    while not transports.Request.Testall(plans):
        pass


@on_every_route
@pytest.mark.parametrize(
    "wait",
    [
        lambda plans: [plan.Wait(MPI.Status()) for plan in plans[:: 1 - RANK % 2 * 2]],
        lambda plans: transports.Request.Waitall([MPI.REQUEST_NULL, *plans], []),
        waitany,
        polled,
    ],
)
def test_plans_are_requests_and_end_in_any_order(place, via, wait):
    arrays = [put(field(RANK) + k, place) for k in (0, 7)]
    plans = [ring(u, via=via) for u in arrays]
    for step in range(3):
        transports.Prequest.Startall(plans)
        wait(plans)
        assert has_arrived(arrays[0], step) and has_arrived(arrays[1], 7 + step)
        for u in arrays:
            u += 1


@routes(("host", None), ("host", "mpi"), ("device", None), ("device", "mpi"))
def test_a_start_waits_for_no_peer_and_a_wait_only_for_their_starts(place, via, plain):
    plan = ring(u := put(field(RANK), place), via=via)
    for _ in range(3):
        if RANK:
            plain.recv(source=0)
        plan.Start()
        if not RANK:
            assert SIZE == 1 or not plan.Test()
            for rank in range(1, SIZE):
                plain.send(None, rank)
            plan.Wait()
            assert has_arrived(u)
        plain.Barrier()
        plan.Wait()
        assert has_arrived(u)


@on_every_route
def test_other_arrays_take_the_places_of_the_first(place, via):
    u, v, w, still = (put(field(RANK) + k, place) for k in (0, 1, 2, 3))
    sends = [(convertor.concat(u[:, -2], still[:, -2]), NEXT)]
    receives = [(convertor.concat(v[:, 0], still[:, 0]), PREVIOUS)]
    plan = world().Exchange_init(sends, receives, arrays=(u, v), via=via)
    for given, target, offset in ((v, u), u, 1), ((w, v), v, 2), ((), v, 0):
        plan(*given)
        assert has_arrived(target, offset) and has_arrived(still, 3)
    assert np.array_equal(get(w), field(RANK) + 2)
    plan.reversed(op="sum")(w, v)
    assert np.array_equal(get(w)[:, -2], 2 * field(RANK)[:, -2] + 2)


def test_arrays_that_do_not_fit_leave_the_plan_usable():
    both, still = np.stack([field(RANK), field(RANK)], -1), np.zeros((5, 12))
    u, v = both[..., 0], both[..., 1]
    sends = [(u[:, -2], NEXT), (still[0], NEXT)]
    receives = [(v[:, 0], PREVIOUS), (still[1], PREVIOUS)]
    plan = world().Exchange_init(sends, receives, arrays=[u, v])
    frozen = np.zeros_like(both)[..., 0]
    frozen.flags.writeable = False
    for arrays, error, text in (
        ([u], ValueError, "2 array"),
        ([u, v[1:]], ValueError, "shape"),
        ([u, v.copy()], ValueError, "strides"),
        ([u, v.view("i8")], ValueError, "int64"),
        ([u, u], ValueError, "overlaps array 1"),
        ([still[:, ::2], v], ValueError, "overlaps a piece"),
        ([u, frozen], BufferError, "read-only"),
        ([u, "v"], TypeError, "array"),
    ):
        with pytest.raises(error, match=text):
            plan.Start(*arrays)
    plan(v, u)
    assert has_arrived(u) and not has_arrived(v)


def test_a_piece_in_two_arrays_ties_them():
    u, v = field(RANK), field(RANK) + 1
    plan = ring(u, arrays=(u, u.T))
    with pytest.raises(ValueError, match="both"):
        plan(u, v.T)
    plan(v, v.T)
    assert has_arrived(v, 1)


@on_every_route
@pytest.mark.parametrize("width", [3, 700])
def test_a_transpose_in_place(place, via, width):
    whole = field(0, (SIZE * width, SIZE * width))
    rows = put(whole[RANK * width :][:width], place)
    blocks = [rows[:, rank * width :][:, :width] for rank in range(SIZE)]
    sends = zip(blocks, range(SIZE), strict=True)
    receives = [(block.T, rank) for rank, block in enumerate(blocks)]
    world().Exchange_init(sends, receives, via=via)()
    assert np.array_equal(get(rows), whole.T[RANK * width :][:width])


@routes(("host", None), ("opencl", None), ("device", None))
def test_large_pieces_go_to_oneself_without_a_buffer(place, via):
    u, v, w = (put(field(k, (600, 601)), place) for k in range(3))
    sends, receives = [(u[:, 1:], RANK), (u[0, :9], RANK)], [(v[:, :-1].T, RANK), (v[1, :9], RANK)]
    plan = world().Exchange_init(sends, receives, arrays=(u, v))
    for given, source, target in ((), 0, v), ((w, u), 2, u):
        plan(*given)
        wanted = field(source, (600, 601))[:, 1:].T.copy()
        wanted[1, :9] = field(source, (600, 601))[0, :9]
        assert np.array_equal(get(target)[:, :-1], wanted)


@on_every_route
def test_overlapping_receives_are_applied_in_list_order(place, via):
    values = [put(np.full(4, 10.0**17 * (-1) ** k + (RANK + 1) * 16), place) for k in range(2)]
    ranks = [(rank, k) for rank in reversed(range(SIZE)) for k in (1, 0)]
    for op in None, "sum":
        target, wanted = put(np.ones(5), place), np.ones(5)
        sends = [(values[k], rank, k) for rank, k in ranks]
        receives = [(target[k:][:4], rank, k) for rank, k in ranks]
        world().Exchange_init(sends, receives, op=op, via=via)()
        for rank, k in ranks:
            wanted[k:][:4] = wanted[k:][:4] * bool(op) + (10.0**17 * (-1) ** k + (rank + 1) * 16)
        assert np.array_equal(get(target), wanted)


def test_every_form_of_piece():
    u, records = field(RANK), np.zeros(4, np.dtype("i2,f8", align=True))
    raw, column = bytearray(40), dt.vector(5, 1, 6, "f8")
    sends = [
        ([u, (1, 0), column], NEXT, np.int8(2)),
        [convertor.take(u, [4, 0, 4]), np.int64(NEXT)],
        (np.array([(RANK, 0.5)] * 2, "i2,f8"), NEXT, 1),
        (u[:0], NEXT, 9),
        (None, MPI.PROC_NULL),
    ]
    got = np.zeros((3, 6))
    receives = [
        (records[::2], PREVIOUS, 1),
        (b"", PREVIOUS, 9),
        (raw, PREVIOUS, 2),
        (got, PREVIOUS),
    ]
    world().Exchange_init(iter(sends), tuple(receives), via="MPI")()
    assert raw == field(PREVIOUS)[:, 0].tobytes() and records.tolist()[::2] == [(PREVIOUS, 0.5)] * 2
    assert np.array_equal(got, field(PREVIOUS)[[4, 0, 4]])
    nothing = world().Exchange_init([], [])
    assert nothing() is None and nothing.explain() == "nothing to exchange"


U = np.zeros((4, 4))
MISTAKES = {
    r"no receive matches sends\[1\] of rank 0": {"sends": [(U[0], NEXT), (U[0], NEXT, 5)]},
    r"no send of rank \d matches receives\[1\]": {"receives": [(U[1], PREVIOUS), (U[2], 0, 3)]},
    r"receives\[0\] has 32 bytes.*sends\[0\] of rank 0, has 24": {"sends": [(U[0, :3], NEXT)]},
    r"float64.*sends\[0\] of rank 0, has int64": {"sends": [(U[0].view("i8"), NEXT)]},
    r"rank 0, sends\[0\]: it must be \(message, rank\)": {"sends": [U[0]]},
    r"rank 0, sends\[0\]: the rank must be": {"sends": [(U[0], SIZE)]},
    r"rank 0, receives\[0\]: the tag": {"receives": [(U[1], PREVIOUS, MPI.ANY_TAG)]},
    r"rank 0, receives\[0\]: .*read-only": {"receives": [(bytes(32), PREVIOUS)]},
    r"rank 0, sends\[0\]: .*order=": {"sends": [(U[:2, :2].T, NEXT)]},
    r"rank 0, sends\[0\]: it lies only in part": {"arrays": [U[:, :2]]},
    r"rank 0, sends.0.: it lies only in part": {"arrays": [U[:, 1:-1]]},
    r"rank 0, receives.0.: .*no ANY_SOURCE": {"receives": [(U[1], MPI.ANY_SOURCE)]},
    r"rank 0, .*not defined for DOUBLE": {"op": "band"},
    r"rank 0, via must be one of": {"via": "pigeon"},
    r"rank 0, .*not iterable": {"sends": None},
}


@pytest.mark.parametrize("text", MISTAKES)
def test_the_mistake_of_one_rank_raises_on_all(wrapped, text):
    given = {"sends": [(U[0], NEXT)], "receives": [(U[1], PREVIOUS)]}
    with pytest.raises(ValueError, match=text):
        wrapped.Exchange_init(**given | ({} if RANK else MISTAKES[text]))
    ring(u := field(RANK), wrapped)()
    assert has_arrived(u)


@pytest.mark.skipif(SIZE == 1, reason="it has no edge to another rank")
def test_via_must_agree_and_serve():
    with pytest.raises(ValueError, match="differ in via: None and 'mpi'"):
        ring(field(RANK), via="mpi" if RANK else None)
    for via in "ipc", "nccl":
        with pytest.raises(ValueError, match=rf"via='{via}' cannot serve the edge to rank 1"):
            ring(field(RANK), via=via)


def test_explain():
    lines = ring(field(RANK)).explain().splitlines()
    way = "shared" if NODES[NEXT] == NODES[RANK] else "mpi (the peer is on another node)"
    assert (
        f"the edge to rank {NEXT}: 1 piece(s), 40 bytes, {'local' if SIZE == 1 else way}" in lines
    )
    assert len(lines) == 2


def test_a_plan_matches_no_other_traffic_and_outlives_its_communicator():
    comm, other = transports.wrap(MPI.COMM_WORLD.Dup()), np.zeros(5)
    request = comm.Irecv(other)
    plan = ring(u := field(RANK), comm, via="mpi")
    plan()
    assert not request.Test()
    request.Cancel(), request.Wait(), comm.Free()
    plan.reversed(op=MPI.SUM)()
    assert np.array_equal(u[:, -2], 2 * field(RANK)[:, -2])


@pytest.mark.skipif(SIZE % 2, reason="it needs two equal groups")
def test_between_two_groups(wrapped):
    half = wrapped.Split(RANK % 2)
    inter, got = half.Create_intercomm(0, wrapped, 1 - RANK % 2), np.zeros((5, 2))
    inter.Exchange_init([(field(RANK)[:, 1], half.rank)], [(got[:, 0], half.rank)])()
    assert np.array_equal(got[:, 0], field(RANK ^ 1)[:, 1])
    inter.Free(), half.Free()


@on_every_route
def test_a_rank_that_frees_its_plan_early_costs_its_peers_nothing(place, via):
    plan = ring(u := put(field(RANK), place), via=via)
    plan.Start()
    with pytest.raises(MPI.Exception, match="active"):
        plan.Start()
    time.sleep(0.02 * (RANK % 2))
    plan.Wait()
    plan.Free()
    gc.collect(0)
    assert has_arrived(u) and not plan
    with pytest.raises(MPI.Exception, match="freed"):
        plan.Start()


@routes(("host", None), ("host", "mpi"), ("device", None))
def test_a_plan_that_is_dropped_in_a_step_completes_it(place, via):
    ring(u := put(field(RANK), place), via=via).Start()
    while transports.core.transfer.count_abandoned():
        world().Iprobe()
    assert has_arrived(u)


@on_one_node
@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
def test_a_wait_for_a_peer_that_has_freed_the_plan_raises():
    plan = ring(field(RANK))
    if RANK:
        plan.Free()
    else:
        for _ in range(2):
            with pytest.raises(MPI.Exception, match="too early"):
                plan()


@routes(("host", None), ("device", None))
def test_mpi_goes_on_while_a_rank_waits(place, via, plain):
    plan, large = ring(u := put(field(RANK), place)), np.zeros(1 << 20)
    for _ in range(2):
        # Over TCP, a large receive needs its rank in MPI.
        requests = [plain.Irecv(large, rank) for rank in range(1, 2 if SIZE > 1 > RANK else 0)]
        if RANK == 1:
            plain.Ssend(large, 0)
        plan()
        assert convertor.pack(u[:, 0], np.zeros(5)).tobytes() == field(PREVIOUS)[:, -2].tobytes()
        MPI.Request.Waitall(requests)


@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
@routes(("host", None), ("device", None))
def test_mpi_goes_on_in_a_wait_behind_messages_that_are_unread(place, via, plain):
    """Rank 1 waits for rank 0, which first has to get rid of a large message."""
    plan, early = ring(u := put(field(RANK), place)), ring(field(RANK), via="mpi")
    large, tags = np.zeros(1 << 20), (0, 32767)
    sends = [MPI.COMM_WORLD.isend("unread", RANK, tag) for tag in tags]
    request = plain.Irecv(large, 0) if RANK == 1 else MPI.REQUEST_NULL
    if RANK != 1:
        early.Start()
    plain.Barrier()
    if RANK == 0:
        time.sleep(0.1)
        plain.Ssend(large, 1)
    plan()
    assert convertor.pack(u[:, 0], np.zeros(5)).tobytes() == field(PREVIOUS)[:, -2].tobytes()
    early() if RANK == 1 else early.Wait()
    assert [MPI.COMM_WORLD.recv(None, RANK, tag) for tag in tags] == ["unread"] * 2
    MPI.Request.Waitall([request, *sends])


@on_one_node
@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
def test_the_next_plan_takes_over_a_dropped_ones_memory_but_not_a_freed_ones(wrapped):
    def taken():
        wrapped.Barrier()
        pending.sweep(thorough=True)
        return wrapped.allreduce(committed()) - before

    u, found, kept, before = field(RANK, (1 << 15, 3)), [], [], 0
    gc.collect(), wrapped.Barrier(), pending.give_back_idle_memory()
    before = taken()
    for keeps in False, False, RANK == 1, False:
        u[:, 0], plan = 0, ring(u, wrapped)
        plan()
        assert (u[:, 0] == field(PREVIOUS, u.shape)[:, 1]).all()
        kept += [plan] * keeps
        del plan
        found.append(taken())
    assert 0 < found[0] == found[1] == found[2] < found[3]
    del kept
    taken(), pending.trim(time.monotonic())
    assert taken() <= 0
    ring(u, wrapped).Free()
    assert taken() <= 0
