"""Starts MPI, before any other file of the package imports it."""

import os
import sys
from contextlib import suppress

from convertor.memcpy import gpus
from datatypes.mpi_types import load_mpi


def start() -> None:
    """Raises with a remedy if there is no MPI."""
    # Open MPI 5 leaves out its CUDA transport unless a GPU has been chosen by then. A program does
    # that itself, but `python -m` imports this package before `check` gets its turn.
    if sys.orig_argv[-2:] == [__package__, "check"]:
        rank = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or os.environ.get("SLURM_LOCALID")
        with suppress(BufferError, ValueError):  # `check` reports both
            gpus.choose(int(rank or 0))
    load_mpi()
