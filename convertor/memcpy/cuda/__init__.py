"""CUDA devices. CuPy is loaded when device memory first turns up."""

from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from .gpu import Gpu


@cache
def device(index: int) -> "Gpu":
    return cast("Gpu", _backend().Gpu(int(index)))


def device_at(address: int) -> "Gpu":
    return device(_backend().index_at(address))


def current() -> "Gpu":
    if not is_present():
        _backend()  # which raises if that is for want of CuPy
        raise BufferError(
            "this needs a CUDA device, and there is none; see `python -m convertor info`"
        )
    return device_at(0)


@cache
def is_present() -> bool:
    try:
        return bool(devices())
    except Exception:  # a missing library or driver shows in many ways
        return False


def devices() -> list[str]:
    return cast("list[str]", _backend().described())


@cache
def _backend() -> ModuleType:
    try:
        from . import gpu
    except ModuleNotFoundError as error:
        raise BufferError(
            f"CUDA memory needs CuPy and cuda-bindings ({error}): "
            'pip install "mpi-convertor[cuda12]" or "mpi-convertor[cuda13]"'
        ) from error
    return gpu
