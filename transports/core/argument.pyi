from enum import IntEnum
from typing import Any, final

from typing_extensions import disjoint_base

from convertor import Region
from convertor.memory.device import Device

class Use(IntEnum):
    SEND = ...
    RECEIVE = ...
    PARTLY = ...

@final
class Options:
    gpu_aware: bool | None
    order: str | None
    def __init__(self, gpu_aware: bool | None, order: str | None) -> None: ...
    def reads(self, device: Device) -> bool: ...

@disjoint_base
class Argument:
    nbytes: int
    arrived: int
    staged: bool
    @property
    def region(self) -> Region: ...
    def spec(self) -> tuple[Any, ...]: ...
    def pack(self) -> None: ...

def argument_of(message: Any, order: str | None, use: int, op: Any, stream: Any) -> Argument: ...
