from collections.abc import Iterable
from typing import Any

from convertor.memory.device import Device
from convertor.memory.pointer import Pointer
from convertor.messages.region import Region

class Arrays:
    def __init__(self, given: Iterable[Any]) -> None: ...
    def pointers_on(self, device: Device | None) -> list[Pointer]: ...
    def adopt(self, region: Region, written: bool) -> Region: ...
