from typing import final

from mpi4py import MPI

@final
class Peers:
    def __init__(self, comm: MPI.Comm) -> None: ...
