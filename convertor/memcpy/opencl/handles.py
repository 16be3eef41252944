"""OpenCL buffers as addresses.

A buffer has none, so each is given a range of made-up ones for as long as we hold it. Offsets,
alignment and overlap then work as in any other memory.
"""

import threading
from collections import deque
from itertools import count
from math import gcd
from typing import Any
from weakref import WeakValueDictionary

import pyopencl as cl

from ..kernels.steps import WIDEST_WORD

RANGE_BYTES = 1 << 40


class _Range:
    __slots__ = ("__weakref__", "base")

    _fresh = count(RANGE_BYTES, RANGE_BYTES)
    _idle: deque[int] = deque()  # noqa: RUF012

    def __init__(self) -> None:
        self.base = self._idle.pop() if self._idle else next(self._fresh)

    def __del__(self) -> None:
        self._idle.append(self.base)


_ranges: WeakValueDictionary[int, _Range] = WeakValueDictionary()  # by a whole buffer's handle
_lock = threading.RLock()  # a finaliser may call back in


class BufferHandle:
    """The owner of a pointer into a buffer, with what orders the work on it."""

    def __init__(
        self, given: Any, queue: Any = None, events: list[Any] | None = None, lease: object = None
    ) -> None:
        self._lease = lease  # which keeps a block of one of our pools
        self.given, self.queue, self.events = given, queue, [] if events is None else events
        # A handle of our own stays valid if the producer releases theirs. It is the whole buffer's,
        # since OpenCL does not promise that a sub-buffer and its parent can be used together.
        parent = given.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        whole = (given if parent is None else parent).int_ptr
        self.buffer = cl.Buffer.from_int_ptr(whole, retain=True)
        with _lock:
            self._range = _ranges.get(whole) or _ranges.setdefault(whole, _Range())
        self.address: int = self._range.base + given.get_info(
            cl.mem_info.OFFSET
        )  # of what is given

        self.flags: int = self.buffer.flags
        # OpenCL keeps a buffer for queued work, but not a pool's block or the host's memory.
        on_host = bool(self.flags & cl.mem_flags.USE_HOST_PTR)
        self.recycled = on_host or lease is not None or not isinstance(given, cl.Buffer)
        first = self.buffer.get_host_array((1,), "u1").ctypes.data if on_host else 0
        self.host = range(first, first + self.buffer.size * on_host)  # the addresses that it uses
        self.alignment = gcd(WIDEST_WORD, first)

    def offset(self, address: int) -> int:
        """Within `buffer`."""
        return address - self._range.base
