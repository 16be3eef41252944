from mpi4py import MPI

from convertor.tables import Instruction, Side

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

class Posting(Instruction):
    def __init__(self, group: Messages) -> None: ...

class Completing(Instruction):
    def __init__(self, group: Messages) -> None: ...
