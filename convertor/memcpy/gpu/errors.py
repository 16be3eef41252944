"""A GPU's lack of memory, as a MemoryError."""

from collections.abc import Iterator
from contextlib import contextmanager

from cupy.cuda import runtime

from ...memory.device import out_of_memory

# Both vendors' numbers for no memory and an invalid value, which a size beyond all memory may be.
TOO_MUCH = 2, 1


@contextmanager
def running_out(nbytes: int, kind: object) -> Iterator[None]:
    """Outside its memory pools, CuPy reports a lack of memory as any other error."""
    try:
        yield
    except runtime.CUDARuntimeError as error:
        if error.status in TOO_MUCH:
            raise out_of_memory(nbytes, str(kind)) from error
        raise
