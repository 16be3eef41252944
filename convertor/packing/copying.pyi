from typing import Any

from ..memcpy.module import Module, Move
from ..memcpy.program import Program
from ..memory.in_flight import Completion

def copy(dst: Any, src: Any, stream: Any = None) -> None: ...
def start(move: Move, source: Program, allowed: list[Module] | None) -> Completion: ...
