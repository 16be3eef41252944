from typing import final

from convertor.tables import Instruction, Step

STATE: int
CLOSED: int
BROKEN: int
LEFT: int
FREED: int

@final
class Raise(Instruction):
    def __init__(self, counters: list[tuple[int, int]]) -> None: ...

@final
class Await(Instruction):
    def __init__(self, counters: list[tuple[int, int]], by_stream: bool) -> None: ...

def ends_before(counter: int, step: Step, number: int) -> bool: ...
