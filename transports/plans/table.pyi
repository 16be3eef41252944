from collections.abc import Callable
from typing import Any, final

from convertor.tables import Instruction

from ..node.context import Context
from .arrays import Arrays
from .channel import Channel
from .reading import Reading

_Lower = Callable[[int], tuple[list[Instruction], list[Instruction]]]

@final
class Table:
    origin: Any
    channel: Channel
    context: Context
    arrays: Arrays
    def __init__(
        self, origin: object, channel: Channel, arrays: Arrays, place: Callable[[Reading], _Lower]
    ) -> None: ...
    def lines(self) -> list[str]: ...
