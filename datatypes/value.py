"""Equality for immutable trees."""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np


class Value(ABC):
    """An immutable node that equals any other with the same parts.

    Nodes compare by a digest that each computes once. A tree that reuses one child at every
    level has exponentially many paths, and comparing part by part would walk them all.
    """

    @abstractmethod
    def _parts(self) -> tuple[object, ...]: ...

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        pending: list[object] = [type(self).__name__, self._parts()]
        while pending:
            match pending.pop():
                case Value() as node:
                    digest.update(node._digest)
                case np.ndarray() as table:
                    digest.update(b"[%d]" % len(table))
                    digest.update(table.data)
                case tuple() as parts:
                    digest.update(b"(%d)" % len(parts))
                    pending.extend(parts)
                case scalar:
                    digest.update(f"{scalar!r},".encode())
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value):
            return NotImplemented
        return self is other or self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)
