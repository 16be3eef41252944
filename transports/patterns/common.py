"""What all patterns do with their communicator and their arrays."""

from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from convertor.memory.array import Array
from convertor.messages.arrays import as_array

from ..node.context import Context


def context_of(comm: Any) -> Context:
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an intracommunicator, got {type(comm).__name__}")
    if not comm:
        raise MPI.Exception(MPI.ERR_COMM)
    return Context.of(comm)


def read_arrays(arrays: Sequence[Any], name: str = "arrays", axes: int = 1) -> list[Array]:
    """At least one, each with at least so many axes."""
    if not arrays:
        raise TypeError(f"{name} must have at least one array")
    read = [as_array(array, f"{name}[{number}]") for number, array in enumerate(arrays)]
    for number, array in enumerate(read):
        if len(array.shape) < axes:
            raise ValueError(f"{name}[{number}] needs {axes} or more axes, got shape {array.shape}")
    return read


def check_writable(arrays: Sequence[Array], name: str = "arrays") -> None:
    for number, array in enumerate(arrays):
        if array.pointer.readonly:
            raise BufferError(f"{name}[{number}] is read-only")


def rows_of(arrays: Sequence[Array]) -> str:
    """The dtype and the shape of each array's rows, which all ranks must have alike."""
    return ", ".join([f"{array.dtype} of shape {array.shape[1:]}" for array in arrays])


def check_alike(context: Context, text: str, what: str) -> None:
    """Raise on all ranks unless they have the same text."""
    first = context.comm.bcast(text)
    with context.raise_on_all_ranks():
        if text != first:
            raise ValueError(f"{what} are {text}, but on rank 0 they are {first}")
