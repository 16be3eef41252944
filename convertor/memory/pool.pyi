from collections.abc import Callable

from typing_extensions import disjoint_base

from .device import Device
from .pointer import Pointer

@disjoint_base
class Pool:
    allocate: Callable[[int], tuple[object, int]]
    idle_seconds: int
    def __init__(
        self,
        allocate: Callable[[int], tuple[object, int]],
        device: Device | None = None,
        producer: str | None = None,
        largest: int = ...,
        release: Callable[[], bool] | None = None,
    ) -> None: ...
    def lease(self, nbytes: int) -> Pointer: ...
    def clear(self) -> None: ...

PAGEABLE: Pool

def trim_pools() -> None: ...
def scratch(device: Device | None, nbytes: int) -> Pointer: ...
