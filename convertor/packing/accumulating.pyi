from typing import Any

from ..memcpy.operations import Elements, Operation
from ..messages.region import Region

def checked_operation(op: Any, target: Region | None = None) -> Operation | None: ...
def elements_by_type(region: Region, operation: Operation, position: int = 0) -> list[Elements]: ...
