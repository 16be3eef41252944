"""The GPUs of this process. CuPy is loaded when their memory first turns up."""

from functools import cache
from typing import TYPE_CHECKING, cast

from ..memory.device import Device
from ..memory.rocm import rocm_device

if TYPE_CHECKING:
    from .cuda.device import Cuda
    from .gpu.device import Gpu


_devices: "dict[int, Gpu]" = {}


@cache
def device(index: int) -> "Gpu":
    """Memory is told apart by the identity of its device, so threads must all get the first."""
    return _devices.setdefault(index, _kind()(int(index)))


def holder(memory: str, index: int) -> Device:
    """The device for a `Device.memory` that another library has allocated."""
    if memory == "rocm" and not (is_present() and _kind().memory == memory):
        return rocm_device(index)
    if _kind().memory != memory:
        raise BufferError("CUDA memory needs CuPy for CUDA, and this one is for ROCm")
    return device(index)


def device_at(address: int) -> "Gpu":
    return device(_kind().index_at(address))


def current() -> "Gpu":
    if not is_present():
        _kind()  # which raises if that is for want of CuPy
        raise BufferError("this needs a GPU, and there is none; see `python -m convertor info`")
    return device_at(0)


def choose(number: int) -> "Gpu":
    """Make one of the GPUs current, counting round, as the ranks of a node share them out."""
    gpu = device(number % len(current().described()))
    gpu.enter()
    return gpu


def current_cuda() -> "Cuda":
    """For what takes NVIDIA's driver."""
    if (gpu := current()).api != "cuda":
        raise BufferError(f"this needs a CUDA device, and {gpu} is a ROCm one")
    return cast("Cuda", gpu)


@cache
def is_present(api: str | None = None) -> bool:
    try:
        return bool(devices(api or _kind().api))
    except Exception:  # a missing library or driver shows in many ways
        return False


def devices(api: str) -> list[str]:
    if (kind := _kind()).api != api:
        raise BufferError(f"the {kind.api} module serves CuPy's devices")
    return kind.described()


@cache
def _kind() -> "type[Gpu]":
    try:
        from .gpu.vendor import API

        if API == "hip":
            from .hip.device import Hip

            return Hip
        from .cuda.device import Cuda
    except ModuleNotFoundError as error:
        raise BufferError(
            f'GPU memory needs CuPy ({error}): pip install "mpi-convertor[cuda12]", '
            '"mpi-convertor[cuda13]", or CuPy for ROCm'
        ) from error
    return Cuda
