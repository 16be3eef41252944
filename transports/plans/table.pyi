from collections.abc import Callable
from typing import Any

from convertor.tables import Instruction

from ..node.context import Context
from .arrays import Arrays
from .channel import Channel
from .reading import Reading

Lower = Callable[[int], tuple[list[Instruction], list[Instruction]]]

class Table:
    origin: Any
    channel: Channel
    context: Context
    arrays: Arrays
    def __init__(
        self, origin: object, channel: Channel, arrays: Arrays, place: Callable[[Reading], Lower]
    ) -> None: ...
    def lines(self) -> list[str]: ...
