from typing import Any

from mpi4py import MPI

from ..core.argument import Argument, Options
from .peers import Peers

LENGTH: int

class Matched:
    source: int
    def as_object(self, status: MPI.Status | None) -> Any: ...
    def as_request(self) -> MPI.Request: ...

class Channel:
    comm: MPI.Comm
    peers: Peers
    def __init__(
        self, comm: MPI.Comm, peers: Peers, duplicating: MPI.Request | None = None
    ) -> None: ...
    def free(self) -> None: ...
    def protocol(self, argument: Argument, options: Options, dest: int) -> str: ...
    def probe(
        self, source: int, tag: int, status: MPI.Status | None, waits: bool, matches: bool
    ) -> Any: ...
    def receiving_object(self, buf: Any, source: int, tag: int) -> MPI.Request: ...

def channel_of(comm: Any) -> Channel: ...
