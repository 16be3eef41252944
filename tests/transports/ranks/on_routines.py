"""A call that goes straight to MPI's function does what mpi4py's method does."""

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.transports.ranks.on_messages import RANK, SIZE

CALLS = {
    "Bcast": lambda call, a, b: call(b, root=SIZE - 1),
    "Gather": lambda call, a, b: call(a[:2], b if RANK == 0 else None),
    "Gather in place": lambda call, a, b: call(MPI.IN_PLACE if RANK == 0 else a[:2], b),
    "Scatter": lambda call, a, b: call([a, MPI.INT], [b, 2, MPI.INT], 0),
    "Scatter in place": lambda call, a, b: call(a, MPI.IN_PLACE if RANK == 0 else b[:2]),
    "Allgather in place": lambda call, a, b: call(MPI.IN_PLACE, b),
    "Alltoall": lambda call, a, b: call([a, 1, MPI.INT], [b, 1, MPI.INT]),
    "Alltoall of bytes": lambda call, a, b: call([a, MPI.BYTE], [b, MPI.BYTE]),
    "Reduce": lambda call, a, b: call(a, b if RANK == 0 else None, root=0, op=MPI.MAX),
    "Reduce in place": lambda call, a, b: call(*((None, b) if RANK == 0 else (a, None))),
    "Allreduce": lambda call, a, b: call(a, [b, MPI.INT], MPI.PROD),
    "Reduce_scatter_block": lambda call, a, b: call(a, b[:2]),
    "Reduce_scatter_block in place": lambda call, a, b: call(MPI.IN_PLACE, b),
    "Scan": lambda call, a, b: call(a, b),
}


@pytest.mark.parametrize("blocks", [True, False])
@pytest.mark.parametrize("case", CALLS)
def test_collectives(plain, case, blocks):
    name, results = case.split()[0], []
    for comm in plain, *[transports.wrap(plain)] * 2:
        a, b = np.arange(4 * SIZE, dtype="i4").reshape(2, -1) + RANK
        request = CALLS[case](getattr(comm, name if blocks else f"I{name.lower()}"), a, b)
        assert blocks or request.Wait()
        results.append(b[:2].tolist() if name == "Reduce_scatter_block" else b.tolist())
    assert results[0] == results[1] == results[2]


MISTAKES = {
    "no recvbuf": lambda comm, a: comm.Gather(a),
    "another keyword": lambda comm, a: comm.Allreduce(a, a + 0, operation=MPI.SUM),
    "op twice": lambda comm, a: comm.Allreduce(a, a + 0, MPI.SUM, op=MPI.SUM),
    "one too many": lambda comm, a: comm.Alltoall(a, a + 0, 0),
    "no op": lambda comm, a: comm.Allreduce(a, a + 0, None),
    "other counts": lambda comm, a: comm.Allreduce(a, np.zeros(len(a) + 1)),
    "no equal blocks": lambda comm, a: comm.Alltoall(a[1:], a[1:] + 0),
    "no whole items": lambda comm, a: comm.Send([a.view("u1")[1:], MPI.DOUBLE], 0),
    "no such root": lambda comm, a: comm.Bcast(a, SIZE),
    "no such rank": lambda comm, a: comm.Send(a, SIZE),
    "no tag": lambda comm, a: comm.Send(a, 0, "tag"),
    "no status": lambda comm, a: comm.Recv(a, 0, 0, "status"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_the_same(plain, mistake):
    with pytest.raises((TypeError, ValueError, MPI.Exception)) as theirs:
        MISTAKES[mistake](plain, np.ones(2 * SIZE))
    with pytest.raises(theirs.type):
        MISTAKES[mistake](transports.wrap(plain), np.ones(2 * SIZE))


@pytest.mark.parametrize("name", ["Scatter", "Iscatterv", "Gather", "Reduce"])
@pytest.mark.parametrize("missing", [None, MPI.IN_PLACE])
def test_a_root_without_its_buffer_is_refused(name, missing):
    view = np.ones((4, 2))[:, 0]
    buffers = (missing, view) if "catter" in name else (view, missing)
    with pytest.raises(TypeError, match="on its root"):
        getattr(transports.wrap(MPI.COMM_SELF), name)(*buffers)
