from mpi4py import MPI

class Unit:
    datatype: MPI.Datatype
    size: int

def unit_of(element: str | None) -> Unit: ...
