"""Immutable trees: their equality, and what is worked out from them."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

Compiled = TypeVar("Compiled")


class cached(Generic[Compiled]):
    """As `cached_property`, whose lock before Python 3.12 can hang a forked child."""

    def __init__(self, compute: Callable[[Any], Compiled]) -> None:
        self._compute, self._name = compute, compute.__name__

    def __get__(self, instance: object, _: type | None = None) -> Compiled:
        if instance is None:
            return self  # type: ignore[return-value]
        found: Compiled = instance.__dict__.setdefault(self._name, self._compute(instance))
        return found


class Value:  # no ABC, whose `isinstance` takes five times as long
    """An immutable node that equals any other with the same parts.

    Nodes compare by a digest that each computes once. A tree that reuses one child at every
    level has exponentially many paths, and comparing part by part would walk them all.
    """

    @abstractmethod
    def _parts(self) -> tuple[object, ...]: ...

    @cached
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

    def _derived(self, compiler: Callable[..., Compiled], *options: object) -> Compiled:
        """`compiler(self, *options)`, computed once and dropped with this node."""
        key = (compiler, options)
        found: Compiled | None = self._compiled.get(key)
        if found is None:
            # Two threads may both compile. They must go on to use the one result that is kept.
            found = self._compiled.setdefault(key, compiler(self, *options))
        return found

    @cached
    def _compiled(self) -> dict[object, Any]:
        return {}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value):
            return NotImplemented
        return self is other or self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)
