"""A stand-in as the one ordinary message that MPI is given."""

from functools import cache
from typing import Any

from mpi4py import MPI

from convertor.standin import StandIn
from datatypes.mpi_types import predefined_mpi_type

# Before MPI 4, a count is a C int.
MOST_ELEMENTS = 2**63 if MPI.Get_version() >= (4, 0) else 2**31 - 1


class Owned(MPI.Datatype):
    def __del__(self) -> None:
        self.free()  # MPI keeps it for as long as a request needs it


def buffer_of(standin: StandIn) -> MPI.buffer:
    return MPI.buffer.fromaddress(standin.address, standin.nbytes)


def message_of(standin: StandIn) -> list[Any]:
    """mpi4py's list for the bytes, in their real element type so that a peer's Get_count works."""
    datatype, size = unit(standin.element)
    buffer = buffer_of(standin)
    if standin.nbytes <= MOST_ELEMENTS * size:
        return [buffer, datatype]
    return [buffer, 1, _as_one(standin.element, standin.nbytes // size)]


@cache
def unit(element: str | None) -> tuple[MPI.Datatype, int]:
    """The type that such elements travel as, and its size."""
    datatype = predefined_mpi_type(element)
    # Packed pairs lack the padding that MPI's pair types expect.
    datatype = datatype if datatype and datatype.size == datatype.extent else MPI.BYTE
    return datatype, datatype.size


@cache  # each stands for gigabytes, so they are few
def _as_one(element: str | None, count: int) -> MPI.Datatype:
    datatype, size = unit(element)
    chunks, rest = divmod(count, 2**30)
    chunk = datatype.Create_contiguous(2**30)
    whole = MPI.Datatype.Create_struct(
        [chunks, rest], [0, chunks * 2**30 * size], [chunk, datatype]
    )
    chunk.Free()
    return whole.Commit()


def bytes_received(status: MPI.Status) -> int:
    """What a completed receive brought, which may be less than it had room for."""
    return 0 if status.Is_cancelled() else status.Get_elements(MPI.BYTE)
