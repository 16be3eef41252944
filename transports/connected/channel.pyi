from typing import Any, final

from mpi4py import MPI

from ..core.argument import Argument, Options
from .peers import Peers

LENGTH: int

@final
class Matched:
    source: int
    def __init__(self, message: MPI.Message | None, status: MPI.Status) -> None: ...
    def object_message(self) -> MPI.Message: ...

@final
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
    def match_object(self, source: int, tag: int) -> Matched: ...
    def receiving_object(self, buf: Any, source: int, tag: int) -> MPI.Request: ...

def channel_of(comm: Any) -> Channel: ...
