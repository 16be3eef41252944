from collections.abc import Iterable

from typing_extensions import disjoint_base

from convertor.memory.device import Device
from convertor.memory.pointer import Pointer
from convertor.tables import Step

from .reading import Reading

@disjoint_base
class Arrays:
    step: Step
    own: Reading
    def __init__(self, own: Reading, written: Iterable[int] = ()) -> None: ...
    def check_like(self, other: Reading) -> None: ...
    def pointers_on(self, device: Device | None) -> list[Pointer]: ...

class NamedArrays(Arrays):
    def disown(self) -> None: ...
