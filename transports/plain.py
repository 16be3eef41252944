"""Recognises the messages that mpi4py serves by itself, from host memory."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from convertor import Region
from convertor.arrays import as_array
from convertor.messages import list_items
from convertor.standin import is_dense
from datatypes import Datatype
from datatypes.coercion import as_datatype
from datatypes.layout import Run

from .wire import MOST_ELEMENTS, Owned

# The buffer formats that mpi4py maps under this MPI.
FORMATS = frozenset(
    prefix + code
    for code, datatype in MPI._typedict.items()
    if datatype and datatype.handle
    for prefix in ("", "@", "<" if sys.byteorder == "little" else ">")
)


def is_plain(message: Any, order: str) -> bool:
    """For a point-to-point message or a collective's."""
    if order == "C" and is_dense(message, MPI.Datatype):
        return True
    if not message.flags.forc if type(message) is np.ndarray else _is_surely_ours(message):
        return False
    if isinstance(message, list | tuple):
        return len(message) < 2 or _is_plain_list(message)  # mpi4py refuses a shorter one
    if message is None or message is MPI.IN_PLACE:
        return True
    host = _on_host(message)
    if host is None or not host.mapped or order not in host.orders:
        return False
    return host.nbytes <= MOST_ELEMENTS * host.itemsize


def _is_surely_ours(buffer: Any) -> bool:
    return type(buffer).__module__ == "cupy" or isinstance(buffer, Region)


class _Host(NamedTuple):
    nbytes: int
    itemsize: int
    orders: str  # in which it is contiguous
    mapped: bool  # whether mpi4py finds its type by itself


def _on_host(buffer: Any) -> _Host | None:
    """A buffer as mpi4py sees it, or None if that is not as host memory."""
    if _is_surely_ours(buffer):
        return None
    try:
        view = memoryview(buffer)
    except ValueError:  # NumPy's, for a dtype that has no format. mpi4py takes it with a type.
        if not isinstance(buffer, np.ndarray) or buffer.dtype.hasobject:
            return None
        orders = "C" * buffer.flags.c_contiguous + "F" * buffer.flags.f_contiguous
        return _Host(buffer.nbytes, buffer.itemsize, orders, mapped=False)
    except (TypeError, BufferError):
        array = as_array(buffer, "the message")
        layouts = {"C": array.elements()[1], "F": array.transposed_layout()}
        orders = "".join(order for order, layout in layouts.items() if isinstance(layout, Run))
        lends = array.pointer.device is None and hasattr(buffer, "__dlpack__")
        size = array.dtype.itemsize
        return (
            _Host(layouts["F"].size, size, orders, array.dtype.char in FORMATS) if lends else None
        )
    with view:
        orders = "C" * view.c_contiguous + "F" * view.f_contiguous
        holds_objects = "O" in view.format and np.asarray(buffer).dtype.hasobject
        host = _Host(view.nbytes, view.itemsize, orders, view.format in FORMATS)
    return None if holds_objects else host


def _is_plain_list(message: list[Any] | tuple[Any, ...]) -> bool:
    buffer, last = message[0], message[-1]
    types = last if isinstance(last, list | tuple) and last else [last]
    if any(isinstance(each, Datatype | np.dtype | type) for each in types):
        return False
    if any(isinstance(each, str) and each not in FORMATS for each in types):
        return False
    if buffer is None or isinstance(buffer, int):  # MPI.BOTTOM is an integer
        return True
    host, typed = _on_host(buffer), isinstance(types[0], MPI.Datatype | str)
    if host is None or not host.orders or not (typed or host.mapped):
        return False
    return host.nbytes <= MOST_ELEMENTS or not _counts_too_many(message, host)


def _counts_too_many(message: list[Any] | tuple[Any, ...], host: _Host) -> bool:
    try:
        _, count, _, datatype = list_items(message)
        extent = host.itemsize if datatype is None else as_datatype(datatype).extent
        return bool((host.nbytes // extent if count is None else count) > MOST_ELEMENTS)
    except (TypeError, ValueError, ZeroDivisionError):  # a list of counts, or mpi4py's to refuse
        return False


def is_on_device(argument: Any) -> bool:
    """Whether any argument of an MPI call is a message in device memory."""
    if isinstance(argument, list | tuple):
        return bool(argument) and is_on_device(argument[0])
    if isinstance(argument, Region):
        return argument._first.device is not None
    if isinstance(argument, np.ndarray):
        return False
    lends = hasattr(argument, "__dlpack__") or hasattr(argument, "__cuda_array_interface__")
    return lends and as_array(argument, "the message").pointer.device is not None


def size_at_a_glance(message: Any) -> int:
    """The packed bytes of the common kinds of message, unchecked; and 0 for all others."""
    kind = type(message)
    if kind is np.ndarray or kind.__module__ == "cupy":
        return int(message.nbytes) if message.dtype.names is None else 0
    if kind is list and len(message) == 3 and type(message[1]) is int:
        return message[1] * message[2].size if type(message[2]) is MPI.Datatype else 0
    return message.size if kind is Region else 0


def as_it_stands(message: Any) -> tuple[Any, Any]:
    """A plain message for MPI and for the convertor, whatever becomes of its list and its type."""
    if not isinstance(message, list | tuple) or not message:
        return message, message
    *rest, last = (tuple(each) if type(each) is list else each for each in message)
    if isinstance(last, MPI.Datatype) and last and not last.is_predefined:
        with suppress(TypeError, ValueError):
            if not isinstance(message[0], int | MPI.buffer):  # whose bounds mean nothing
                return (*rest, last), (*rest, as_datatype(last))
        last = Owned(last.Dup())
    return (*rest, last), (*rest, last)


def is_empty(message: Any) -> bool:
    """Whether a plain message that the convertor cannot read has no bytes."""
    if not isinstance(message, list | tuple):  # the convertor has refused it, and mpi4py will
        return False
    buffer, count, _, datatype = list_items(message)
    if count is None:
        return buffer is None or isinstance(buffer, int) or not len(MPI.buffer(buffer))
    return bool(count == 0 or (isinstance(datatype, MPI.Datatype) and datatype.size == 0))
