"""Which device memory MPI is given, and when it is asked."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from convertor.awareness import is_gpu_aware
from transports.node.chunks import flags_heap
from transports.node.waiting import store
from transports.plans.device_link import DeviceLink

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Rocm:
    """Host bytes that call themselves ROCm's, so that any MPI can move them."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return 10, 0

    def __dlpack__(self, stream, **options):
        capsule = self.array.__dlpack__(**options)
        ctypes.c_int32.from_address(capsule_pointer(capsule, b"dltensor_versioned") + 40).value = 10
        return capsule


pytestmark = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="DLPack 1.0")


@pytest.mark.parametrize(
    "call",
    [
        lambda comm, send, receive: comm.Sendrecv(send, 0, recvbuf=receive),
        lambda comm, send, receive: comm.Sendrecv([send, 4, MPI.DOUBLE], 0, recvbuf=receive),
        lambda comm, send, receive: MPI.Request.Waitall([comm.Irecv(receive), comm.Isend(send, 0)]),
        lambda comm, send, receive: comm.Allreduce(send, receive),
        lambda comm, send, receive: comm.Iallgatherv(send, [receive, [4]]).Wait(),
    ],
)
def test_contiguous_rocm_memory_goes_to_a_gpu_aware_mpi_and_to_no_other(call):
    sent, got = np.arange(4.0), np.zeros(4)
    with pytest.raises(BufferError, match="gpu_aware="):
        call(transports.wrap(MPI.COMM_SELF, gpu_aware=False), Rocm(sent), Rocm(got))
    assert not got.any()
    call(transports.wrap(MPI.COMM_SELF, gpu_aware=True), Rocm(sent), Rocm(got))
    assert got.tolist() == [0, 1, 2, 3]


def test_rocm_memory_cannot_be_packed():
    view = Rocm(np.ones(4)[::2])
    for call in (
        lambda: transports.wrap(MPI.COMM_SELF, gpu_aware=True).Isend(view, 0),
        lambda: convertor.pack(view),
        lambda: convertor.copy(np.zeros(2), view),
    ):
        with pytest.raises(BufferError, match="rocm:0 memory cannot be packed"):
            call()


def test_mpi_is_asked_about_devices_only_when_one_turns_up():
    comm, u = transports.wrap(MPI.COMM_SELF), np.zeros((4, 2))
    comm.Send(u, MPI.PROC_NULL)  # on Open MPI's ob1 the first send asks, for truncation.sendable
    is_gpu_aware.cache_clear()
    comm.Sendrecv(u[:, 0], 0, recvbuf=u[:, 1])
    comm.Allreduce(u[:, 0], u[:, 1])
    assert is_gpu_aware.cache_info().misses == 0
    if not is_gpu_aware("rocm"):
        with pytest.raises(BufferError, match="gpu_aware="):
            comm.Isend(Rocm(u), 0)


def test_a_device_link_waits_only_once_its_peer_has_opened_it():
    """The plan's other links move the step on."""
    edge = SimpleNamespace(sending=False, rank=1)
    link = DeviceLink([flags_heap.lease(512)], edge, SimpleNamespace(raised=3, awaited=3), 0)
    assert not link.awaits_peer() and not link.peer_needs_our_stream()
    link.is_in_plan = True
    assert link.awaits_peer() and link.peer_needs_our_stream()
    store(link.address(link.ours), 3 + 2**30)  # as the peer leaves it when it cancels
    store(link.address(link.theirs), 3)
    assert not link.awaits_peer() and not link.peer_needs_our_stream()
