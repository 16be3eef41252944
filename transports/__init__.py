"""Sending the bytes: an mpi4py communicator that takes any message."""

from datatypes.mpi_types import load_mpi as _load_mpi

_load_mpi()  # first, for its message if there is no MPI

from .communicator import Communicator, wrap
from .connected import connect
from .core.request import Prequest, Request

__all__ = ["Communicator", "Prequest", "Request", "connect", "wrap"]
