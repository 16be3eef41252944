from collections.abc import Callable
from typing import Any, final

import numpy as np

from convertor.memory.array import Array
from convertor.memory.device import Device
from convertor.memory.pointer import Pointer

@final
class Reading:
    count: int
    pointers: list[Pointer]
    dtypes: list[np.dtype[Any]]
    devices: list[Device | None]
    shapes: bytearray
    strides: bytearray
    overlaps: tuple[tuple[int, int, int], ...]
    is_plain: bool
    def __init__(
        self,
        given: tuple[Any, ...],
        name_of: Callable[[int], str] | None = None,
        from_shapes: bool = False,
    ) -> None: ...
    def arrays(self) -> list[Array]: ...
    def unowned(self) -> Reading: ...

def flattened(arrays: tuple[Any, ...]) -> tuple[Any, ...]: ...
def as_given(array: Any) -> Any: ...
