"""NCCL's sends and receives, through CuPy."""

from collections import deque
from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any

from cupy.cuda import nccl

Buffers = list[tuple[int, int, int]]  # each as its address, its size and the peer
INVALID_USAGE = 5  # of ncclResult_t


def new_id() -> Any:
    """What all ranks of a communicator are given."""
    try:
        return nccl.get_unique_id()
    except (ImportError, AttributeError, RuntimeError) as error:
        raise ValueError(
            f'NCCL does not load ({error}): pip install "mpi-convertor[nccl12]" or [nccl13]'
        ) from error


class Communicator:
    """Making one is collective."""

    def __init__(self, gpu: Any, size: int, identity: Any, rank: int) -> None:
        try:
            self.gpu, self._comm = gpu, gpu.as_current(nccl.NcclCommunicator, size, identity, rank)
        except nccl.NcclError as error:
            if error.status != INVALID_USAGE:
                raise
            raise ValueError(f"NCCL needs a GPU for each rank ({error})") from error

    def group(self, sends: Buffers, receives: Buffers, stream: int) -> Callable[[], object]:
        """One compiled call that queues them all, so that no signal handler can split the group."""
        calls = [
            partial(method, address, nbytes, nccl.NCCL_UINT8, peer, stream)
            for method, buffers in ((self._comm.send, sends), (self._comm.recv, receives))
            for address, nbytes, peer in buffers
        ]
        return partial(deque, map(call, [nccl.groupStart, *calls, nccl.groupEnd]), 0)

    def abort(self) -> None:
        """End its kernels, wherever they wait."""
        self.gpu.as_current(self._comm.abort)
