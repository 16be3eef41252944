"""OpenCL devices. pyopencl is loaded by whoever made their memory."""

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...memory.array import Array
    from ...memory.device import Device


def as_array(source: Any, name: str) -> "Array | None":
    """A view of a pyopencl array or buffer, or None for anything else."""
    cl, arrays = sys.modules.get("pyopencl"), sys.modules.get("pyopencl.array")
    is_buffer = cl and isinstance(source, cl.MemoryObjectHolder)
    if not (is_buffer or (arrays and isinstance(source, arrays.Array))):
        return None
    from .context import viewed

    return viewed(source, name)


def device_of(queue: Any) -> "Device":
    cl = sys.modules.get("pyopencl")
    if not (cl and isinstance(queue, cl.CommandQueue)):
        raise TypeError(f"queue must be a pyopencl CommandQueue, got {queue!r}")
    from . import context

    return context.device_of(queue, queue.context)


def devices() -> list[str]:
    try:
        import pyopencl as cl
    except ModuleNotFoundError as error:
        raise BufferError(
            f'it needs pyopencl ({error}): pip install "mpi-convertor[opencl]"'
        ) from error
    found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    return [f"{d.name}, {d.global_mem_size / 2**30:.0f} GiB, {d.platform.name}" for d in found]
