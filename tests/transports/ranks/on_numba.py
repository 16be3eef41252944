"""Plans in functions that Numba has compiled, and in C."""

import ctypes
import gc
import signal
import subprocess
import threading
import weakref

import numpy as np
import pytest

import transports
from tests.support.plans import world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from transports.plans.errors import PlanError

pytestmark = pytest.mark.numba

numba = pytest.importorskip("numba")
with_a_peer = pytest.mark.skipif(SIZE == 1, reason="it has no peer")


def field(offset=0):
    return np.full((4, 3), float(RANK + offset))


def is_filled(u, offset=0):
    return (u - offset).tolist() == [[each] * 3 for each in (PREVIOUS, RANK, RANK, NEXT)]


@numba.njit
def call(plan, *arrays):
    plan(*arrays)


@numba.njit
def start(plan, *arrays):
    plan.Start(*arrays)


@numba.njit(nogil=True)
def wait(plan):
    return plan.Wait()


@pytest.mark.parametrize("via", [None, "mpi"])
def test_a_plan_as_an_argument(ring, via):
    own, others = field(), [field(1), field(2), np.asfortranarray(field(3)), field(4)]
    others.append(np.stack([field(5)] * 2, -1)[..., 1])
    plan = transports.halo(ring, own, via=via)
    for offset, u in enumerate(others, 1):
        call(plan, u)
        assert is_filled(u, offset) and (own == RANK).all()
    call(plan)
    assert is_filled(own)
    plan(u := field(6))
    assert is_filled(u, 6)


def test_a_plan_in_a_closure_outlives_its_name(ring):
    plan = transports.halo(ring, field())

    @numba.njit(nogil=True)
    def steps(u, v):
        for _ in range(3):
            plan.Start(u)
            v[1:-1] = u[1:-1] + 1
            while not plan.Test():
                pass
            u, v = v, u
        return plan

    assert steps(u := field(), field()) is plan and is_filled(u, 2)
    plan = None
    gc.collect()
    steps(u := field(), field())
    assert is_filled(u, 2)


def test_a_plan_as_a_global(ring):
    names = {"numba": numba, "PLAN": transports.halo(ring, field())}
    exec("@numba.njit\ndef step(u): PLAN(u)", names)
    names["step"](u := field())
    assert is_filled(u)


def test_every_kind_of_plan(ring):
    u, flags = field(), np.zeros(4, "i2,f8")
    flags["f0"] = RANK
    call(plan := transports.halo(ring, u.copy(), flags.copy()), u, flags)
    assert is_filled(u) and flags["f0"].tolist() == [PREVIOUS, RANK, RANK, NEXT]
    adjoint = plan.like(u).adjoint()
    wanted = adjoint.apply(u)
    call(adjoint, u)
    assert (u == wanted).all()

    src, dst = field(), np.zeros((4, 3))
    call(transports.redistribute(ring, src, (4 * RANK, 0), dst, (4 * NEXT, 0)), src + 1, dst)
    assert (dst == NEXT + 1).all()
    call(transports.route(ring, NEXT, src, rows=[2]), src, dst[:1])
    assert dst[:2, 0].tolist() == [PREVIOUS, NEXT + 1]
    blocks = (field(), field())
    starts = [(2 * RANK, 0), (2 * RANK, 10)]
    plan = transports.halo(ring, blocks, starts=starts, periods=[2 * SIZE, None], width=[1, 0])
    call(plan, blocks := (field(1), field(2)))
    assert is_filled(blocks[0], 1) and is_filled(blocks[1], 2)
    listed = world().Exchange_init([(src[1], NEXT)], [(src[0], PREVIOUS)], arrays=[src], op="sum")
    call(listed, u := field(1))
    assert (u[0] == RANK + PREVIOUS + 2).all()


@pytest.mark.parametrize(
    ("arrays", "error", "text"),
    [
        (lambda u, v: (u[:3], v), ValueError, r"array 0 has shape \(3, 3\)"),
        (lambda u, v: (u.ravel(), v), ValueError, r"array 0 has shape \(12,\)"),
        (lambda u, v: (u, v.view("i8")), ValueError, "array 1 .* dtype int64"),
        (lambda u, v: (u,), ValueError, r"made for 2 array\(s\), got 1"),
        (lambda u, v: (u, v, v), ValueError, "got 3"),
        (lambda u, v: (u, u), ValueError, "overlaps another"),
        (lambda u, v: (u, np.broadcast_to(v, v.shape)), BufferError, "array 1 is read-only"),
        (lambda u, v: (u, 1.0), numba.TypingError, "a step takes arrays"),
    ],
)
def test_a_wrong_array_is_refused_and_the_plan_stays_usable(ring, arrays, error, text):
    u, v = field(), field()
    plan = transports.halo(ring, u, v)
    call(plan, field(), field())
    with pytest.raises(error, match=text):
        call(plan, *arrays(u, v))
    assert (u == RANK).all() and (v == RANK).all()
    call(plan, u, v)
    assert is_filled(u) and is_filled(v)


def test_a_piece_outside_the_arrays_must_stay_apart_from_them():
    u, fixed = field(), field()
    plan = world().Exchange_init([(u[1], NEXT)], [(fixed[0], PREVIOUS)], arrays=[u])
    call(plan, field())
    with pytest.raises(ValueError, match="overlaps a piece"):
        call(plan, fixed)


def test_python_and_compiled_code_may_share_a_step(ring):
    plan = transports.halo(ring, field())
    start(plan, u := field(1))
    for second in plan.Start, lambda: start(plan, field()):
        with pytest.raises(PlanError, match="is active"):
            second()
    plan.Wait()
    plan.Start(v := field(2))
    assert wait(plan) and is_filled(u, 1) and is_filled(v, 2) and wait(plan)
    v = weakref.ref(v)
    assert v() is None


@pytest.mark.parametrize("end", [wait, transports.Plan.Wait], ids=["compiled", "python"])
def test_a_step_keeps_its_arrays_until_it_ends(ring, end):
    plan, u = transports.halo(ring, field()), field()
    start(plan, u)
    u = weakref.ref(u)
    assert u() is not None
    end(plan)
    assert u() is None


def test_a_plan_that_has_ended_raises(ring):
    freed, cancelled = transports.halo(ring, field()), transports.halo(ring, field())
    call(freed, field())
    freed.Free(), cancelled.Cancel()
    other = transports.halo(ring, field())  # which may have the freed one's table
    with pytest.raises(PlanError, match="has been freed"):
        call(freed, field())
    with pytest.raises(PlanError, match="has been cancelled"):
        call(cancelled, field())
    call(other, u := field())
    assert is_filled(u)


@with_a_peer
def test_a_peer_that_has_left_raises(ring):
    plan = transports.halo(ring, field())
    if RANK == 1:
        plan.Cancel()
    elif RANK == 0 and "shared" in plan.explain():
        with pytest.raises(PlanError, match="rank 1"):
            call(plan, field())


@with_a_peer
def test_ctrl_c_ends_a_wait(ring):
    def interrupt(*_):
        raise KeyboardInterrupt

    plan, u = transports.halo(ring, field()), field()
    call(plan, field()), wait(plan)
    if RANK == 0:
        previous = signal.signal(signal.SIGALRM, interrupt)
        for each in lambda: call(plan, u), lambda: wait(plan):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with pytest.raises(KeyboardInterrupt):
                each()
        signal.signal(signal.SIGALRM, previous)
    ring.Barrier()
    wait(plan) if RANK == 0 else call(plan, u)
    assert is_filled(u)


@with_a_peer
def test_another_thread_may_free_a_plan_that_is_waiting(ring):
    plan, u = transports.halo(ring, field()), field()
    call(plan, field()), wait(plan)
    if RANK == 0:
        start(plan, u)
        freeing = threading.Timer(0.1, lambda: (plan.Free(), ring.Barrier()))
        freeing.start()
        wait(plan)
        freeing.join()
        with pytest.raises(PlanError, match="has been freed"):
            call(plan, u)
    else:
        ring.Barrier()
        call(plan, u)
    assert is_filled(u)


SOURCE = """
#include <transports.h>

const char *two_steps(transports_table *table, void *u, void *v)
{
    if (transports_run(table, &u, TRANSPORTS_PLAN_STREAM) || transports_start(table, &v, 0))
        return transports_error(table);
    int answer;
    while (!(answer = transports_test(table)))
        ;
    return answer < 0 ? transports_error(table) : 0;
}
"""


def test_the_c_header(ring, tmp_path):
    (tmp_path / "steps.c").write_text(SOURCE)
    flags = "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-I{transports.get_include()}"
    subprocess.run(["cc", *flags, "steps.c", "-o", "steps.so"], cwd=tmp_path, check=True)
    two_steps = ctypes.CDLL(tmp_path / "steps.so").two_steps
    two_steps.argtypes, two_steps.restype = [ctypes.c_void_p] * 3, ctypes.c_char_p
    plan, u, v = transports.halo(ring, field()), field(1), field(2)
    call(plan, np.asfortranarray(field()))
    assert two_steps(plan.table, u.ctypes.data, v.ctypes.data) is None
    assert is_filled(u, 1) and is_filled(v, 2)
    plan.Free()
    assert b"has been freed" in two_steps(plan.table, u.ctypes.data, v.ctypes.data)
