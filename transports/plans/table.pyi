from collections.abc import Callable

from convertor.tables import Instruction

from .arrays import Arrays
from .channel import Channel

class Table:
    channel: Channel
    def __init__(
        self,
        channel: Channel,
        arrays: Arrays,
        lower: Callable[[int], tuple[list[Instruction], list[Instruction]]],
    ) -> None: ...
    def lines(self) -> list[str]: ...
