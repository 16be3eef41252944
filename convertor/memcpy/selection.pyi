from collections.abc import Callable
from typing import Any

import numpy as np

from datatypes.layout import Layout

from ..memory.in_flight import Completion
from ..memory.pointer import Pointer
from ..moves.move import Module, Move

def allowed_modules(memcpy: str | None) -> list[Module] | None: ...
def select(move: Move, allowed: list[Module] | None = None) -> Module: ...
def start(move: Move, allowed: list[Module] | None) -> Completion: ...
def aliased(move: Move) -> bool: ...
def bounced(
    move: Move, begin: Callable[[Move], Completion], allowed: list[Module] | None = None
) -> Completion: ...
def move_now(
    layout: Layout, first: Pointer, values: np.ndarray[Any, Any], packing: bool, stream: Any = None
) -> None: ...
