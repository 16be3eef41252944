"""Modules from outside, which copy contiguous bytes and are given a layout segment by segment."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection
from contextlib import ExitStack, suppress
from itertools import product
from typing import Protocol

import numpy as np

from datatypes.layout import Indices
from datatypes.runs import runs_between

from ..memory.in_flight import DONE, Completion
from ..memory.pointer import Pointer
from ..moves.move import Module, Move

MEMORIES = "host", "cuda", "hip"  # those that have addresses
SEGMENTS_AT_ONCE = 4096  # two such batches may be in flight


class Pending(Protocol):
    """A copy that has started."""

    def test(self) -> bool:
        """Whether it is complete. Never blocks."""

    def wait(self) -> object:
        """Block until it is complete."""


class Copier(ABC):
    """The base class of a memcpy module of your own."""

    name: str
    priority: int
    memories: Collection[tuple[str, str]] = frozenset({("host", "host")})  # (source, target)

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> Pending | None:
        """Copy between two addresses and return None, or start to and return a `Pending`."""

    def copy_many(self, targets: Indices, sources: Indices, lengths: Indices) -> Pending | None:
        """`copy` for each of several segments. Override it if the engine takes a list."""
        copies = _Copies(self.name)
        with copies.finished_on_error():
            for segment in zip(targets.tolist(), sources.tolist(), lengths.tolist(), strict=True):
                if (pending := self.copy(*segment)) is not None:
                    copies.add(pending)
        return copies if copies.pending else None


class Outside(Module):
    """A copier as a module."""

    def __init__(self, copier: Copier | type[Copier]) -> None:
        if isinstance(copier, type) and issubclass(copier, Copier):
            copier = copier()
        if not isinstance(copier, Copier):
            raise TypeError(f"a memcpy module must be a Copier or such a class, got {copier!r}")
        name, priority = getattr(copier, "name", None), getattr(copier, "priority", None)
        if not isinstance(name, str) or not isinstance(priority, int):
            raise TypeError(
                f"{type(copier).__name__} needs a name that is a string and a priority that is an "
                f"integer, got {name!r} and {priority!r}"
            )
        if name.replace(",", " ").split() != [name]:
            raise ValueError(f"a module's name is one word without commas, got {name!r}")
        super().__init__(name, priority)
        self._copier = copier
        self.memories = set(copier.memories)
        if not self.memories or not self.memories <= set(product(MEMORIES, repeat=2)):
            raise ValueError(
                f"{name!r}: memories must hold (source, target) pairs of {MEMORIES}, "
                f"got {copier.memories!r}"
            )

    def refusal(self, move: Move) -> str | None:
        ends = _memory(move.user), _memory(move.packed)
        source, target = ends if move.packing else ends[::-1]
        return None if (source, target) in self.memories else f"it has no {source}-to-{target} copy"

    def start(self, move: Move) -> Completion:
        for end in move.user, move.packed:
            if end.device:  # a copier knows nothing of streams
                end.device.synchronize(end, move.stream)
        copies, done, stop = _Copies(self.name, move), 0, move.start + move.nbytes
        with copies.finished_on_error():
            while done < move.nbytes:
                offsets, lengths = runs_between(
                    move.layout, move.start + done, stop, SEGMENTS_AT_ONCE
                )
                user = move.user.address + offsets
                packed = move.packed.address + done + np.cumsum(lengths) - lengths
                done += int(lengths.sum())
                copies.wait(all_but=1)
                targets, sources = (packed, user) if move.packing else (user, packed)
                if (pending := self._copier.copy_many(targets, sources, lengths)) is not None:
                    copies.add(pending)
        if not move.watched:
            copies.wait()
        return copies if copies.pending else DONE

    def describe(self, move: Move) -> str:
        return "one for each segment"


class _Copies(Completion):
    """The pending copies of a move. They hold its memory, and are waited for if dropped."""

    def __init__(self, name: str, move: Move | None = None) -> None:
        self._name, self._move = name, move
        self.pending: deque[Pending] = deque()
        self._error: BaseException | None = None

    def add(self, pending: Pending) -> None:
        if not (hasattr(pending, "test") and hasattr(pending, "wait")):
            raise TypeError(
                f"memcpy module {self._name!r} must return None from a copy, or an object with "
                f"test() and wait(); got {pending!r}"
            )
        self.pending.append(pending)

    def test(self) -> bool:
        self.wait(all_but=len(self.pending))
        while self.pending and self.pending[0].test():
            self.wait(all_but=len(self.pending) - 1)  # which raises what the copy has to raise
        return not self.pending

    def wait(self, all_but: int = 0) -> None:
        if self._error:
            raise self._error
        try:
            while len(self.pending) > all_but:
                self.pending.popleft().wait()
        except BaseException as error:
            self._error = error
            self._drain()
            raise

    def finished_on_error(self) -> ExitStack:
        """The caller is free to release the memory once an error reaches it."""
        stack = ExitStack()
        stack.push(lambda kind, *_: self._drain() if kind else None)
        return stack

    def _drain(self) -> None:
        while self.pending:
            with suppress(Exception):  # the first error is the one to report
                self.pending.popleft().wait()

    __del__ = _drain


def _memory(pointer: Pointer) -> str:
    return pointer.device.api if pointer.device else "host"
