"""The table of a step: its rings, its messages in place, and its callers in C and other threads."""

import ctypes
import signal
import threading

import numpy as np
import pytest

import convertor
import transports
from tests.support.places import put
from tests.support.plans import committed, on_one_node, routes, world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from tests.transports.ranks.on_plans import field, has_arrived, ring
from transports.node import pending
from transports.node.segment import MemoryFile
from transports.plans.errors import PlanError

LARGE = 600, 1000
with_a_peer = pytest.mark.skipif(SIZE == 1, reason="it has no peer")


def exported(name, table, *arguments):
    """One of the functions of a `transports_table`. ctypes calls it without the GIL."""
    address = (ctypes.c_void_p * 3).from_address(table)[["start", "test", "run"].index(name)]
    kind = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (1 + len(arguments)))
    return kind(address)(table, *arguments)


def large_ring(**options):
    u, v = field(RANK, LARGE), np.zeros(LARGE)
    plan = world().Exchange_init([(u[:, 1:], NEXT)], [(v[:, 1:], PREVIOUS)], **options)
    return plan, u, v


def is_filled(v, times=1):
    return np.array_equal(v[:, 1:], times * field(PREVIOUS, LARGE)[:, 1:]) and not v[:, 0].any()


@routes(("host", None), ("host", "mpi"), ("device", None))
def test_compiled_callers_run_steps_on_any_arrays(place, via):
    arrays = [put(field(RANK) + k, place) for k in range(4)]
    plan = ring(arrays[0], arrays=arrays[:1], via=via)
    addresses = [ctypes.c_void_p(convertor.Region(each)._origin) for each in arrays]
    others, handle = [ctypes.addressof(each) for each in addresses], plan.table
    assert exported("run", handle, others[1], 0) == 0
    assert exported("start", handle, others[2], 0) == 0
    assert exported("start", handle, others[2], 0) < 0
    with pytest.raises(PlanError, match="is active"):
        plan.Start()
    while (answer := exported("test", handle)) == 0:
        pass
    assert answer == exported("test", handle) == 1 and exported("run", handle, None, 0) == 0
    plan(arrays[3])
    assert all(has_arrived(array, k) for k, array in enumerate(arrays))
    world().Barrier()
    plan.Cancel()
    assert exported("run", handle, None, 0) < 0


def test_explain_shows_the_steps():
    u = np.zeros((20, 20))
    sends = [(u[:, 1], RANK), (u[:, -2], RANK)]
    plan = world().Exchange_init(sends, [(u[:, -1], RANK), (u[:, 0], RANK)])
    lines = ["Start:", "Wait:", "  copy 2 piece(s), 320 bytes, in 1 walk(s)"]
    assert plan.explain(steps=True).splitlines() == [*plan.explain().splitlines(), *lines]


@with_a_peer
def test_mpi_is_given_large_contiguous_pieces_as_they_lie():
    u, v = field(RANK, (4, 100_001)), np.zeros((4, 100_001))
    boxes = np.s_[0], np.s_[1, :5], np.s_[2:]
    sends, receives = ([(a[box], rank) for box in boxes] for a, rank in ((u, NEXT), (v, PREVIOUS)))
    plan = world().Exchange_init(sends, receives, arrays=[u, v], via="mpi")
    assert "copy" not in plan.explain(steps=True)
    plan(), plan(u + 1, other := np.zeros_like(v))
    for box in boxes:
        assert np.array_equal(v[box], field(PREVIOUS, u.shape)[box])
        assert np.array_equal(other[box], v[box] + 1)
    assert not v[1, 5:].any()


@with_a_peer
@on_one_node
def test_a_large_edge_takes_memory_only_in_a_step_that_does_not_block(plain):
    pending.give_back_idle_memory(), plain.Barrier()
    before = plain.allreduce(committed())
    plan, u, v = large_ring(op="sum")
    plan(), plan(), plain.Barrier()
    assert is_filled(v, 2) and plain.allreduce(committed()) - before < SIZE * u.nbytes // 3
    for blocks in RANK == 0, RANK != 0, False:
        plan() if blocks else (plan.Start(), plan.Wait())
    assert is_filled(v, 5) and plain.allreduce(committed()) - before > SIZE * u.nbytes // 2


@with_a_peer
@pytest.mark.parametrize("interrupted", [0, 1])
def test_a_rank_that_ctrl_c_takes_out_of_a_step_holds_up_no_peer(plain, interrupted):
    def interrupt(*_):
        raise KeyboardInterrupt

    plan, _, v = large_ring(op="sum")
    if interrupted == RANK:
        previous = signal.signal(signal.SIGUSR1, interrupt)
        timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGUSR1])
        with pytest.raises(KeyboardInterrupt):
            timer.start(), plan()
        signal.signal(signal.SIGUSR1, previous)
    plain.Barrier()
    if interrupted != RANK:
        plan()
    plain.Barrier()
    plan.Wait(), plan()
    assert is_filled(v, 2)


@with_a_peer
@on_one_node
def test_a_step_fails_on_both_ends_if_its_slot_finds_no_memory(plain, monkeypatch):
    def refuse(*_):
        raise MemoryError("no room")

    plan, _, _ = large_ring()
    monkeypatch.setattr(MemoryFile, "commit", refuse)
    if RANK == 0:
        with pytest.raises(PlanError, match="no memory to pack the edge to rank 1"):
            plan.Start()
    elif RANK == 1:
        with pytest.raises(PlanError, match="rank 0 has freed or cancelled"):
            plan()
    plain.Barrier()


@with_a_peer
@routes(("host", None), ("host", "mpi"))
@pytest.mark.parametrize("ending", ["Cancel", "Free"])
def test_another_thread_may_end_a_plan_in_a_step(plain, place, via, ending):
    u, v = field(RANK, LARGE), np.zeros(LARGE)
    sends, receives = [(u[:, 1:], 0)] * (RANK == SIZE - 1), [(v[:, 1:], PREVIOUS)] * (RANK == 0)
    plan = world().Exchange_init(sends, receives, via=via)
    if RANK == 0:
        threading.Timer(0.05, getattr(plan, ending)).start()
        try:
            plan()
        except PlanError as error:
            assert "cancelled" in str(error)
    plain.Barrier()
    if ending == "Free" and RANK:
        plan()
    while transports.core.transfer.count_abandoned():
        pending.sweep(thorough=True, informed=True)
    assert is_filled(v) if ending == "Free" and RANK == 0 else not v.any()
