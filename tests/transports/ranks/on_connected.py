"""What `connect` adds to `wrap`."""

import pickle

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, SIZE


def test_its_messages_never_match_those_of_the_original(plain):
    comm, received = transports.connect(plain), np.zeros(2)
    sends = [plain.Isend(np.ones(1), NEXT), comm.Isend(np.full(1, 2.0), NEXT)]
    comm.Recv(received[:1], PREVIOUS), plain.Recv(received[1:], PREVIOUS)
    MPI.Request.Waitall(sends)
    assert received.tolist() == [2, 1]
    comm.Free()


def test_explain_is_kept_by_all_that_is_derived(plain):
    comm = transports.connect(plain)
    for each in comm, transports.wrap(comm, order="F"), comm.Dup(), comm.Create_cart([SIZE]):
        text = each.explain(np.zeros((4, 2))[:, 0], NEXT)
        assert text.startswith("protocol eager:") and "repeat 4 times" in text
    with pytest.raises(MPI.Exception):
        comm.explain(b"", SIZE)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(comm)
