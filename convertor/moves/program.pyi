from typing import Protocol, final

from typing_extensions import disjoint_base

from datatypes.layout import Layout

from ..memory.pointer import Pointer

@disjoint_base
class Program:
    size: int
    low: int
    high: int
    contiguous: bool
    doubles_up: bool
    indexed: bool
    def __init__(self, layout: Layout) -> None: ...
    @property
    def layout(self) -> Layout: ...

class _Part(Protocol):
    _first: Pointer
    _program: Program

@final
class DeviceGather(Program): ...

def lies_among(first: Pointer, program: Program, address: int, nbytes: int) -> bool: ...
def parts_of(pointer: Pointer) -> tuple[_Part, ...]: ...
