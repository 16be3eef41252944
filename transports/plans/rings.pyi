from collections.abc import Callable
from typing import Any

from convertor.tables import Fragments, Instruction, Side

CHUNKS: int
HEADER_BYTES: int

class RingEnd:
    def __init__(
        self,
        address: int,
        chunk_bytes: int,
        nbytes: int,
        fragments: Fragments | None,
        slots: Side,
        counter: int,
        rank: int,
    ) -> None: ...

class Sender(RingEnd):
    def __init__(self, commit: Callable[[int], None], *arguments: Any) -> None: ...

class Receiver(RingEnd): ...

class Announce(Instruction):
    def __init__(self, ends: list[RingEnd]) -> None: ...

class Stream(Instruction):
    def __init__(self, ends: list[RingEnd]) -> None: ...
