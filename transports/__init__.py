"""Sending the bytes: an mpi4py communicator that takes any message."""

from .communicator import wrap
from .request import Request

__all__ = ["Request", "wrap"]
