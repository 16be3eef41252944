# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from typing import TypedDict, Unpack, overload

from mpi4py import MPI

from .core.request import Prequest, Request
from .frameworks import get_include
from .patterns.ghosts import ghosts
from .patterns.halo import halo
from .patterns.migrate import migrate
from .patterns.redistribute import redistribute
from .patterns.route import route
from .plans.pieces import Piece
from .plans.public import Plan
from .wrapped import signatures as _ours
from .wrapped.signatures import Communicator, File, Window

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

class _Options(TypedDict, total=False):
    gpu_aware: bool | None
    order: str | None

@overload
def wrap(comm: MPI.Cartcomm, **options: Unpack[_Options]) -> _ours.Cartcomm[None]: ...
@overload
def wrap(comm: MPI.Graphcomm, **options: Unpack[_Options]) -> _ours.Graphcomm[None]: ...
@overload
def wrap(comm: MPI.Distgraphcomm, **options: Unpack[_Options]) -> _ours.Distgraphcomm[None]: ...
@overload
def wrap(comm: MPI.Topocomm, **options: Unpack[_Options]) -> _ours.Topocomm[None]: ...
@overload
def wrap(comm: MPI.Intracomm, **options: Unpack[_Options]) -> _ours.Intracomm[None]: ...
@overload
def wrap(comm: MPI.Intercomm, **options: Unpack[_Options]) -> _ours.Intercomm[None]: ...
@overload
def wrap(comm: MPI.Comm, **options: Unpack[_Options]) -> Communicator: ...
@overload
def wrap(comm: MPI.Win, **options: Unpack[_Options]) -> Window: ...
@overload
def wrap(comm: MPI.File, **options: Unpack[_Options]) -> File: ...
@overload
def connect(comm: MPI.Cartcomm, **options: Unpack[_Options]) -> _ours.Cartcomm[_ours.Explain]: ...
@overload
def connect(comm: MPI.Graphcomm, **options: Unpack[_Options]) -> _ours.Graphcomm[_ours.Explain]: ...
@overload
def connect(
    comm: MPI.Distgraphcomm, **options: Unpack[_Options]
) -> _ours.Distgraphcomm[_ours.Explain]: ...
@overload
def connect(comm: MPI.Topocomm, **options: Unpack[_Options]) -> _ours.Topocomm[_ours.Explain]: ...
@overload
def connect(comm: MPI.Intracomm, **options: Unpack[_Options]) -> _ours.Intracomm[_ours.Explain]: ...
@overload
def connect(comm: MPI.Intercomm, **options: Unpack[_Options]) -> _ours.Intercomm[_ours.Explain]: ...
@overload
def connect(comm: MPI.Comm, **options: Unpack[_Options]) -> _ours.Connected: ...
