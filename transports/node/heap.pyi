from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from convertor.memory.pointer import Pointer

from .keepers import Keeper
from .ranges import FreeRanges

LARGE_BYTES: int

class Chunk(ABC):
    first: Pointer
    nbytes: int
    free: FreeRanges
    def __init__(self, nbytes: int) -> None: ...
    @abstractmethod
    def handle(self, offset: int) -> Any: ...
    def commit(self, offset: int, nbytes: int) -> None: ...
    def release(self, offset: int, nbytes: int) -> None: ...
    @abstractmethod
    def close(self) -> bool: ...

class Heap(Keeper):
    chunks: list[Chunk]
    def __init__(self, new_chunk: Callable[[int], Chunk], grain: int, first_bytes: int) -> None: ...
    def lease(self, nbytes: int, is_committed: bool = True) -> Pointer: ...
