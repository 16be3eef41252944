from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from .transfer import Transfer

_Requests = Sequence[Transfer | MPI.Request]
_Statuses = Sequence[MPI.Status] | None

def unreport(done: list[Any]) -> None: ...
def Waitall(requests: _Requests, statuses: _Statuses = None) -> bool: ...
def Testall(requests: _Requests, statuses: _Statuses = None) -> bool: ...
def all_objects(
    requests: _Requests, done: list[Any], statuses: _Statuses, wait: bool
) -> tuple[bool, Any]: ...
def any_of(
    requests: _Requests, done: list[Any], status: MPI.Status | None, wait: bool, objects: bool
) -> tuple[int, bool, Any]: ...
def some_of(
    requests: _Requests, done: list[Any], statuses: _Statuses, wait: bool, objects: bool
) -> tuple[list[int] | None, list[Any] | None]: ...
