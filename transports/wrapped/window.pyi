from mpi4py import MPI

from .wrapping import Wrapped

class Window(Wrapped): ...

def note_plain(plain: MPI.Win) -> None: ...
