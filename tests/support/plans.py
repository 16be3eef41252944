"""The routes that a plan's edges can take, and one communicator for all tests of plans."""

import os
from functools import cache

import pytest
from mpi4py import MPI

import transports
from tests.support.places import needs, needs_cuda
from transports.node.chunks import own_file

# NCCL takes two ranks on one card only for two hosts. All ranks would inherit a launcher's name.
if MPI.COMM_WORLD.size > 1:
    os.environ.setdefault("NCCL_HOSTID", f"rank-{MPI.COMM_WORLD.rank}")
os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")

NODES = MPI.COMM_WORLD.allgather(MPI.Get_processor_name())
assert "TWO_HOSTS" not in os.environ or len(set(NODES)) == 2
on_one_node = pytest.mark.skipif(len(set(NODES)) > 1, reason="the ranks are on several nodes")


def committed():
    """The bytes of this process's shared memory that have pages."""
    return 512 * os.fstat(own_file().descriptor).st_blocks


def routes(*pairs):
    cases = [
        pytest.param(
            place, via, marks=needs_cuda if via == "nccl" else needs(place), id=f"{place}-{via}"
        )
        for place, via in pairs
    ]
    return pytest.mark.parametrize(("place", "via"), cases)


on_streams = routes(("device", None), ("device", "nccl"))
on_every_route = routes(
    ("host", None),
    ("host", "mpi"),
    ("opencl", None),
    ("device", None),
    ("device", "mpi"),
    ("device", "nccl"),
)


@cache  # since NCCL takes seconds to connect
def world():
    return transports.wrap(MPI.COMM_WORLD.Dup(), order="C")
