"""Sending the bytes: mpi4py's communicators, windows and files, taking any message."""

from datatypes.mpi_types import load_mpi as _load_mpi

from .starting import is_command as _is_command

if not _is_command():
    _load_mpi()  # first, for its message if there is no MPI

    from .connected.communicator import connect
    from .core.request import Prequest, Request
    from .frameworks import get_include
    from .patterns.ghosts import ghosts
    from .patterns.halo import halo
    from .patterns.migrate import migrate
    from .patterns.redistribute import redistribute
    from .patterns.route import route
    from .plans.pieces import Piece
    from .plans.public import Plan
    from .wrapped.communicator import Communicator, wrap
    from .wrapped.file import File
    from .wrapped.window import Window

__all__ = [
    "Communicator",
    "File",
    "Piece",
    "Plan",
    "Prequest",
    "Request",
    "Window",
    "connect",
    "get_include",
    "ghosts",
    "halo",
    "migrate",
    "redistribute",
    "route",
    "wrap",
]
