from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

from convertor.tables import Fragments, Instruction, Side

CHUNKS: int
HEADER_BYTES: int

@disjoint_base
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

@final
class Sender(RingEnd):
    def __init__(self, commit: Callable[[int], None], *arguments: Any) -> None: ...

@final
class Receiver(RingEnd): ...

@final
class Announce(Instruction):
    def __init__(self, ends: list[RingEnd]) -> None: ...

@final
class Stream(Instruction):
    def __init__(self, ends: list[RingEnd]) -> None: ...
