"""The keys of the attributes that we set on MPI's objects."""

from typing import Any

_keyvals: dict[type, int] = {}


def keyval(kind: Any) -> int:
    """Ours for a class of objects. A program may import us before it calls `MPI.Init`."""
    if kind not in _keyvals:
        _keyvals.setdefault(kind, kind.Create_keyval())  # unless another thread was first
    return _keyvals[kind]
