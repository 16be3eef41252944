from collections.abc import Callable
from typing import Any, Self, final

from typing_extensions import disjoint_base

from ..memory.pointer import Pointer
from ..memory.timeline import Timeline

@final
class Step:
    number: int
    use: int
    raised: int
    awaited: int
    def __new__(cls, arrays: int) -> Self: ...
    def pointer(self, side: Any) -> Pointer: ...

@disjoint_base
class Instruction:
    def __call__(self, step: Step) -> bool: ...

@final
class Call(Instruction):
    def __init__(
        self,
        text: str,
        function: Callable[[Step], object],
        timeline: Timeline | None = None,
        prepares: bool = False,
    ) -> None: ...

@disjoint_base
class Fragments: ...
