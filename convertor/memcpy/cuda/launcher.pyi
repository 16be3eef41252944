from collections.abc import Callable
from typing import Any

from ...memory.in_flight import Completion
from ...memory.pointer import Pointer
from ..module import Move

class Launcher:
    index: int
    def __init__(self, index: int) -> None: ...
    def stream(self, given: Any, *ends: Pointer) -> Any: ...
    def start(self, move: Move) -> Completion: ...
    def start_all(self, moves: list[Move]) -> list[Completion]: ...
    def ordered(
        self,
        pointers: list[Pointer],
        like: Move,
        work: list[Move] | Callable[[int], list[Any]],
        several: bool = False,
    ) -> Completion: ...
