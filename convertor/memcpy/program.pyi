from typing import Protocol

from datatypes.layout import Layout

from ..memory.pointer import Pointer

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

class DeviceGather(Program): ...

def lies_among(first: Pointer, program: Program, address: int, nbytes: int) -> bool: ...
def parts_of(pointer: Pointer) -> tuple[_Part, ...]: ...
