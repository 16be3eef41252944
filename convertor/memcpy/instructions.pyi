from collections.abc import Callable

from ..memory.pointer import Pointer
from ..memory.timeline import Timeline
from .copies import Side

class Step:
    number: int
    use: int
    raised: int
    awaited: int
    def __init__(self, arrays: int) -> None: ...
    def pointer(self, side: Side) -> Pointer: ...

class Instruction:
    def __call__(self, step: Step) -> bool: ...

class Call(Instruction):
    def __init__(
        self,
        text: str,
        function: Callable[[Step], object],
        timeline: Timeline | None = None,
        prepares: bool = False,
    ) -> None: ...

class Fragments: ...
