"""Recognises the messages that mpi4py serves by itself, from host memory."""

from typing import Any

import numpy as np
from mpi4py import MPI

from convertor import Region
from convertor.arrays import as_array
from convertor.region import list_items
from datatypes.layout import Run
from datatypes.mpi_types import predefined_mpi_type

# The dtypes that mpi4py maps under any MPI.
TYPECODES = frozenset("?bhilqBHILQfdgFDG") | ({"e"} if predefined_mpi_type("FLOAT16_T") else set())


def is_plain(message: Any, order: str) -> bool:
    if type(message) is np.ndarray:
        flags = message.flags
        return (flags.c_contiguous if order == "C" else flags.f_contiguous) and _maps(message)
    if isinstance(message, list | tuple):
        return _is_plain_list(message)
    if isinstance(message, Region):
        return False
    array = as_array(message, "the message")
    in_order = array.elements()[1] if order == "C" else array.transposed_layout()
    return array.pointer.device is None and isinstance(in_order, Run) and _maps(array)


def _is_plain_list(message: list[Any] | tuple[Any, ...]) -> bool:
    buffer, _, _, datatype = list_items(message)
    typed = datatype is not None
    if typed and not isinstance(datatype, MPI.Datatype | str):
        return False
    if buffer is None or isinstance(buffer, int):  # MPI.BOTTOM is an integer
        return True
    if type(buffer) is np.ndarray:
        return bool(buffer.flags.forc) and _exports(buffer, typed)
    array = as_array(buffer, "a message list's first item")
    on_host = array.pointer.device is None
    return on_host and array.contiguous_bytes() is not None and _exports(array, typed)


def _exports(array: Any, typed: bool) -> bool:
    """Whether mpi4py takes the array's memory, given that the list names a type or not."""
    return _maps(array) or (typed and not array.dtype.hasobject)


def _maps(array: Any) -> bool:
    return array.dtype.char in TYPECODES and array.dtype.isnative and array.dtype.isbuiltin != 2
