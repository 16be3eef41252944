"""Sending the bytes: an mpi4py communicator that takes any message."""

from .communicator import wrap
from .connected import connect
from .request import Prequest, Request

__all__ = ["Prequest", "Request", "connect", "wrap"]
