from mpi4py import MPI

class Peers:
    def __init__(self, comm: MPI.Comm) -> None: ...
