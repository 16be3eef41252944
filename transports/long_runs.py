"""Host views that MPI packs as fast as we do. It overlaps that with the transfer, so it wins."""

from functools import lru_cache
from typing import Any

import numpy as np
from mpi4py import MPI

from convertor.arrays import as_array
from convertor.memory import host_bytes
from convertor.standin import host_is_default
from datatypes.folding import strided_bytes
from datatypes.layout import Repeat

from .wire import Owned

# On face-y, with runs of 4 KiB, Open MPI then takes a third of the time. MPICH takes longer.
SHORTEST_RUN = 2048
WINS = MPI.get_vendor()[0] == "Open MPI"


def as_derived(message: Any, order: str) -> list[Any] | None:
    """mpi4py's list for a NumPy view of long runs, or None for any other message."""
    if type(message) is not np.ndarray or message.nbytes < 2 * SHORTEST_RUN:
        return None
    if not (WINS and host_is_default()):
        return None
    view = message.T if order == "F" else message
    datatype, span = _described(view.shape, view.strides, view.dtype)
    if datatype is None:
        return None
    return [host_bytes(as_array(view, "the message").pointer, span), 1, datatype]


@lru_cache(maxsize=256)
def _described(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[MPI.Datatype | None, int]:
    layout, axes = strided_bytes(shape, strides, dtype.itemsize), []
    span, size = layout.reach.high, layout.size
    while isinstance(layout, Repeat):
        if layout.stride < layout.child.reach.high:  # reversed, interleaved or overlapping
            return None, 0
        axes.append((layout.count, layout.stride))
        layout = layout.child
    # Both libraries may drop the padding of long doubles, and Open MPI the gaps between complexes.
    common = dtype.isnative and dtype.char in "?bhilqBHILQfd" and dtype.names is None
    if not (axes and common and layout.size >= SHORTEST_RUN and size < 2**31):
        return None, 0

    datatype = MPI.Datatype.fromcode(dtype.char).Create_contiguous(layout.size // dtype.itemsize)
    for count, stride in reversed(axes):
        inner, datatype = datatype, datatype.Create_hvector(count, 1, stride)
        inner.Free()
    return Owned(datatype.Commit()), span
