from typing import Any

from .forms import Form

def is_mpi4pys(message: Any, order: str | None, form: Form = ..., peers: int = 1) -> bool: ...
