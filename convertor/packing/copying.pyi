from typing import Any

from ..memory.in_flight import Completion
from ..moves.move import Module, Move
from ..moves.program import Program

def copy(dst: Any, src: Any, stream: Any = None) -> None: ...
def start(move: Move, source: Program, allowed: list[Module] | None) -> Completion: ...
