"""Drivers have several ways to say that memory has run out."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from ...memory.device import out_of_memory

TOO_MUCH = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.INVALID_BUFFER_SIZE,
)


@contextmanager
def running_out(nbytes: int) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if error.code in TOO_MUCH:
            raise out_of_memory(nbytes, "OpenCL") from error
        raise
