"""Page-locks memory that someone else has allocated."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .memcpy import gpus
from .memory.array import Array
from .memory.in_flight import InFlight
from .memory.owners import storage_as_numpy
from .memory.pointer import lineage
from .messages.arrays import as_array

Span = tuple[int, int]  # the first address, and one past the last


class Pin:
    """Page-locked memory, until this is released or dropped. A NumPy array keeps its pin itself."""

    def __init__(self, array: Any, claim: _Claim) -> None:
        self._array, self._claim = array, claim
        if claim.array is None:  # the claim keeps such an owner alive, so nothing else would end it
            weakref.finalize(self, claim.withdraw).atexit = False

    @property
    def locked(self) -> bool:
        """Whether it has locked pages. It has not without a GPU, nor once it is released."""
        spans = _locked.copy() if self._claim in _claims else {}
        return any(_holds(span, self._claim.span) for span in spans)

    def release(self) -> None:
        """Wait for the moves that use the memory, and unlock it unless another pin holds it."""
        self._claim.withdraw()
        self._array = None

    def __enter__(self) -> Any:
        return self._array

    def __exit__(self, *_: object) -> None:
        self.release()


def pin(array: Any) -> Pin:
    """Page-lock all the memory of whatever owns `array`, so that a GPU reaches it directly.

    Use it as `with pin(array):`, or call `release` on the result. With no GPU it locks nothing.
    """
    view = as_array(array, "array")
    if view.pointer.device:
        raise ValueError(f"array is in {view.pointer.place}, but only host memory can be pinned")
    claim = _Claim(_owner_of(array, view))
    try:
        with _lock:
            _claims.add(claim)
            _reconcile()
    except BaseException:
        claim.withdraw()
        raise
    return Pin(array, claim)


class _Owner(NamedTuple):
    span: Span
    readonly: bool
    array: np.ndarray[Any, Any] | None  # the outermost, which no view of it outlives
    export: object  # keeps any other owner from being closed or resized


def _owner_of(source: Any, view: Array) -> _Owner:
    """CUDA refuses a copy that is pinned only in part, so a view alone must never be pinned."""
    torch, outermost, whole = sys.modules.get("torch"), None, None
    for each in lineage(source):
        if isinstance(each, np.ndarray):
            outermost = whole = each
        elif torch and isinstance(each, torch.Tensor):
            whole = storage_as_numpy(each.untyped_storage())
        else:
            with suppress(TypeError, ValueError, BufferError):
                whole = np.frombuffer(memoryview(each), np.uint8)
    first, (low, high, _, _) = view.pointer, view.bytes_layout().reach
    span = first.address + low, first.address + high
    if whole is None or not _holds(byte_bounds(whole), span):  # nothing tells of more than the view
        return _Owner(span, first.readonly, None, first)
    export = None if whole is outermost else whole
    return _Owner(byte_bounds(whole), not whole.flags.writeable, outermost, export)


class _Claim:
    def __init__(self, owner: _Owner) -> None:
        self.span, self.readonly, self._export = owner.span, owner.readonly, owner.export
        # NumPy calls back before it frees the memory, and will not resize the array meanwhile.
        self.array = None if owner.array is None else weakref.ref(owner.array, self.withdraw)

    def withdraw(self, *_: object) -> None:
        with _lock:
            if self in _claims:
                _claims.remove(self)
                _reconcile()
        self.array = self._export = None


_claims: set[_Claim] = set()
_locked: dict[Span, bool] = {}  # and whether it was we who locked it
_lock = threading.RLock()  # an array may be collected at any time


def _forget() -> None:
    """A forked child has no use of its parent's CUDA."""
    global _claims, _locked, _lock
    _claims, _locked, _lock = set(), {}, threading.RLock()


os.register_at_fork(after_in_child=_forget)


def _reconcile() -> None:
    """Leave one registration for each group of claims that overlap."""
    claims = sorted(_claims.copy(), key=lambda claim: claim.span)
    _alive = [claim.array and claim.array() for claim in claims]  # so that none ends meanwhile
    groups: list[tuple[Span, bool]] = []
    for claim in (each for each in claims if each in _claims and each.span[0] < each.span[1]):
        (begin, end), readonly = claim.span, claim.readonly
        if groups and begin < groups[-1][0][1]:
            (begin, earlier_end), also_readonly = groups.pop()
            end, readonly = max(end, earlier_end), readonly and also_readonly
        groups.append(((begin, end), readonly))

    wanted = dict(groups)
    for span in _locked.keys() - wanted.keys():
        if _locked.pop(span):
            InFlight.wait_for_host_memory(*span)
            gpus.current_cuda().unlock(span[0])
    for span in wanted.keys() - _locked.keys() if gpus.is_present("cuda") else ():
        _locked[span] = gpus.current_cuda().lock(*span, wanted[span])


def _holds(outer: Span, inner: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
