from collections.abc import Callable
from typing import Any

from mpi4py import MPI

def keeping(request: MPI.Request) -> MPI.Request: ...
def progressing(method: Callable[..., Any]) -> Callable[..., Any]: ...
