from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from .owners import Owner

@final
class Pointer:
    owner: Any
    address: int
    device: Any  # a `Device`, whose own methods take pointers
    readonly: bool
    producer: str | None
    owners: list[Owner] | None
    def __init__(
        self,
        owner: Any,
        address: int,
        device: Any = None,
        readonly: bool = False,
        producer: str | None = None,
    ) -> None: ...
    def __add__(self, nbytes: int) -> Pointer: ...
    def hold(self, source: Any) -> None: ...
    def check(self, writes: bool = False) -> None: ...
    @property
    def place(self) -> str: ...

def host_bytes(pointer: Pointer, nbytes: int) -> NDArray[np.uint8]: ...
def pointer_to(array: NDArray[Any]) -> Pointer: ...
def lineage(source: Any) -> list[Any]: ...
def lent_bytes(pointer: Pointer, nbytes: int) -> NDArray[np.uint8]: ...
