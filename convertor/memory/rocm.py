"""ROCm's memory where there is no CuPy to move it. A GPU-aware MPI is given it where it lies."""

from functools import cache
from typing import Any, NoReturn

from .device import Device
from .pointer import Pointer


class RocmDevice(Device):
    api, memory, flat = "rocm", "rocm", True

    def __init__(self, index: int) -> None:
        self._index = index

    def __str__(self) -> str:
        return f"rocm:{self._index}"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise BufferError(
            f"{self} memory cannot be packed, staged or ordered on a stream without CuPy for "
            "ROCm. Only a contiguous array can be sent, on an MPI that reads it: see gpu_aware= "
            "of wrap"
        )

    empty = bytes = scratch = pinned = stream = new_stream = indices = _refuse

    def synchronize(self, pointer: Pointer, stream: Any) -> None:
        """As with mpi4py, the program has waited for its own work."""


@cache
def rocm_device(index: int) -> Device:
    return RocmDevice(int(index))
