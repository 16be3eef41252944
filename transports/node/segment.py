"""A file in memory that the processes of a node share, and mappings of its parts."""

from __future__ import annotations

import ctypes as c
import mmap
import os
import weakref

from convertor.memory.pointer import Pointer

from .room import check_room

CLOSE_ON_EXEC = 1
COMMIT_BYTES = 64 << 20  # between two checks for room, since other ranks take memory meanwhile

# Python's mmap would keep a descriptor open for each segment, and conda's has no memfd_create.
_libc = c.CDLL(None, use_errno=True)
_libc.mmap.argtypes = c.c_void_p, c.c_size_t, c.c_int, c.c_int, c.c_int, c.c_long
_libc.mmap.restype = c.c_ssize_t
_libc.munmap.argtypes = c.c_void_p, c.c_size_t
_libc.madvise.argtypes = c.c_void_p, c.c_size_t, c.c_int


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(c.get_errno(), os.strerror(c.get_errno()))
    return result


class MemoryFile:
    """A file that has no name in any folder, so it goes with its last process.

    It counts against no limit of /dev/shm. It owns its `descriptor`.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def new(cls) -> MemoryFile:
        if not hasattr(_libc, "memfd_create"):
            raise OSError("this C library has no memfd_create")
        return cls(_checked(_libc.memfd_create(b"convertor", CLOSE_ON_EXEC)))

    def map(self, offset: int, nbytes: int) -> Pointer:
        """The first byte of a new mapping, which lasts as long as any pointer into it."""
        segment = Segment(self, offset, nbytes)
        return Pointer(segment, segment.address)

    def commit(self, offset: int, nbytes: int) -> None:
        """Give bytes their pages now, since a later lack of them would be a SIGBUS."""
        end = offset + nbytes
        for start in range(offset, end, COMMIT_BYTES):
            check_room(end - start)
            os.posix_fallocate(self.descriptor, start, min(COMMIT_BYTES, end - start))


class Segment:
    """A mapping of a part of a memory file."""

    def __init__(self, file: MemoryFile, offset: int, nbytes: int) -> None:
        access, shared = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED
        self.address = _checked(_libc.mmap(None, nbytes, access, shared, file.descriptor, offset))
        weakref.finalize(self, _libc.munmap, self.address, nbytes).atexit = False
        # A core dump would give every page memory, and write it.
        _libc.madvise(self.address, nbytes, mmap.MADV_DONTDUMP)


def release_pages(address: int, nbytes: int) -> None:
    """Take the memory from the whole pages among some mapped bytes, in all processes."""
    skipped = -address % mmap.PAGESIZE
    pages = max(0, nbytes - skipped) // mmap.PAGESIZE
    _libc.madvise(address + skipped, pages * mmap.PAGESIZE, mmap.MADV_REMOVE)
