from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from convertor.memory.pointer import Pointer
from convertor.memory.timeline import Flags, Timeline
from convertor.messages.region import Region

STATE: int
CLOSED: int
BROKEN: int
LEFT: int
FREED: int

class PlanError(MPI.Exception):
    def __init__(self, text: str) -> None: ...

class Step:
    raised: int
    awaited: int

class Action: ...

class Call(Action):
    def __init__(
        self, call: Callable[[], Any], timeline: Timeline | None = None, prepares: bool = False
    ) -> None: ...

class Moving(Action):
    watched: bool

class Slotted:
    def __init__(self, buffer: Pointer, offset: int, stride: int) -> None: ...

class Moves(Moving):
    def __init__(
        self,
        parts: list[tuple[Region, Slotted, int, int]],
        packing: bool,
        stream: Any,
        is_timeline: bool,
        watched: bool,
    ) -> None: ...

class Combine(Moving):
    def __init__(
        self,
        parts: list[tuple[Region, Slotted]],
        operation: Any,
        stream: Any,
        is_timeline: bool,
        watched: bool,
    ) -> None: ...

class Finish(Action):
    def __init__(self, actions: list[Moving]) -> None: ...

class Raise(Action):
    def __init__(self, addresses: list[int]) -> None: ...

class Await(Action):
    def __init__(self, flags: list[tuple[int, int]], by_stream: bool) -> None: ...

class Signal(Action):
    def __init__(
        self, timeline: Timeline, now: list[Flags], captured: list[Flags], raises: bool = False
    ) -> None: ...

class Requests:
    def __init__(self, requests: list[MPI.Prequest]) -> None: ...
    def are_under_way(self) -> bool: ...
    def cancel(self) -> None: ...

class Post(Action):
    def __init__(self, requests: Requests) -> None: ...

class Arrival(Action):
    def __init__(self, requests: Requests) -> None: ...
