"""A stand-in as the one ordinary message that MPI is given."""

from functools import cache
from typing import Any

from mpi4py import MPI

from convertor.standin import StandIn
from datatypes.mpi_types import predefined_mpi_type


def message_of(standin: StandIn) -> list[Any]:
    """mpi4py's list for the bytes, in their real element type so that a peer's Get_count works."""
    return [MPI.buffer.fromaddress(standin.address, standin.nbytes), _unit(standin.element)]


@cache
def _unit(element: str | None) -> MPI.Datatype:
    datatype = predefined_mpi_type(element)
    # Packed pairs lack the padding that MPI's pair types expect.
    return datatype if datatype and datatype.size == datatype.extent else MPI.BYTE


def deliver(standin: StandIn, status: MPI.Status) -> None:
    """Unpack what a completed receive brought, which may be less than it had room for."""
    if not status.Is_cancelled():
        standin.arrived(status.Get_count(MPI.BYTE))
