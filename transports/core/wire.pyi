from typing import final

from mpi4py import MPI

from datatypes import Datatype

@final
class Unit:
    datatype: MPI.Datatype
    size: int
    exists: bool
    is_basic: bool
    def __init__(self, element: str | None) -> None: ...

class Owned(MPI.Datatype): ...

def unit_of(element: str | None) -> Unit: ...
def mpi_type(datatype: Datatype) -> MPI.Datatype: ...
