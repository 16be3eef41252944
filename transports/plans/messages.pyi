from typing import final

from mpi4py import MPI

from convertor.tables import Instruction, Side

@final
class Messages:
    def __init__(
        self,
        messages: list[tuple[Side, int]],
        sending: bool,
        comm: MPI.Comm,
        tag: int,
        memory: object,
    ) -> None: ...
    def are_under_way(self) -> bool: ...

@final
class Posting(Instruction):
    def __init__(self, group: Messages) -> None: ...

@final
class Completing(Instruction):
    def __init__(self, group: Messages) -> None: ...
