"""Host memory that two processes of a node map."""

from __future__ import annotations

import ctypes as c
import mmap
import os
import secrets
import sys
import weakref
from typing import NamedTuple

import numpy as np

from convertor.memory.pointer import Pointer, host_bytes

CLOSE_ON_EXEC = 1

# Python's mmap would keep a descriptor open for each segment, and conda's has no memfd_create.
_libc = c.CDLL(None, use_errno=True)
_libc.mmap.argtypes = c.c_void_p, c.c_size_t, c.c_int, c.c_int, c.c_int, c.c_long
_libc.mmap.restype, _libc.munmap.argtypes = c.c_ssize_t, (c.c_void_p, c.c_size_t)


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(c.get_errno(), os.strerror(c.get_errno()))
    return result


class Handle(NamedTuple):
    """Where another process finds a segment, for as long as its maker keeps it on offer."""

    path: str
    name: str
    nbytes: int


class Segment:
    """A mapping of a file that has no name in any folder, so it goes with its last process.

    It counts against no limit of /dev/shm. All failures are an `OSError`.
    """

    def __init__(self, descriptor: int, nbytes: int, name: str) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self.address = _checked(_libc.mmap(None, nbytes, access, mmap.MAP_SHARED, descriptor, 0))
        self.nbytes, self.name = nbytes, name
        weakref.finalize(self, _libc.munmap, self.address, nbytes).atexit = False

    def words(self, count: int) -> np.ndarray[tuple[int], np.dtype[np.uint32]]:
        return np.frombuffer(host_bytes(Pointer(self, self.address), 4 * count), np.uint32)


class Offer:
    """A new `segment` of zeros, whose `handle` is valid for as long as this object lives.

    It has memory for all its bytes, or only for so many that are `committed`.
    """

    def __init__(self, nbytes: int, committed: int | None = None) -> None:
        if sys.platform != "linux":
            raise OSError("only Linux has memory files")
        name = f"convertor-{secrets.token_hex(16)}"
        descriptor = self._descriptor = _checked(_libc.memfd_create(name.encode(), CLOSE_ON_EXEC))
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, nbytes)
        self.commit(committed or nbytes)
        self.segment = Segment(descriptor, nbytes, name)
        self.handle = Handle(f"/proc/{os.getpid()}/fd/{descriptor}", name, nbytes)

    def commit(self, nbytes: int) -> None:
        """Give the first bytes their memory now, since a later lack of it would be a SIGBUS."""
        os.posix_fallocate(self._descriptor, 0, nbytes)


def attach(handle: Handle) -> Segment:
    # In another container, the same path is a file of some other process, which must not be opened.
    if os.path.lexists(handle.path) and handle.name in os.readlink(handle.path):
        with open(handle.path, "r+b", buffering=0) as file:
            return Segment(file.fileno(), handle.nbytes, handle.name)
    raise OSError("it cannot see the peer's process, which may be in another container")
