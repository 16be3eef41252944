"""The keys of the attributes that we set on MPI's objects."""

from typing import Any

_keyvals: dict[tuple[type, object], int] = {}


def keyval(kind: Any, purpose: object = None) -> int:
    """Ours for a class of objects. A program may import us before it calls `MPI.Init`."""
    if (key := (kind, purpose)) not in _keyvals:
        _keyvals.setdefault(key, kind.Create_keyval())  # unless another thread was first
    return _keyvals[key]
