"""A message in fragments."""

cimport cython
from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer
from ..messages.arrays cimport Axes
from ..messages.parsing cimport as_region
from ..messages.region cimport Region, check_writable
from ..moves.move cimport Move
from .packer cimport Packer, check_packed, read_packed

from bisect import bisect_right
from itertools import accumulate

from datatypes.arguments import choice, integer, positive

from .external import External
from .segments import Segments

REPRESENTATIONS = {"native": None, "external32": None}
SHARED = "another thread is using this Convertor; give each thread a clone()"


class Completion:
    """A fragment on its way. Until it is complete, leave the buffer and the message alone."""

    def __init__(self, started, nbytes):
        self._started, self._nbytes = started, nbytes

    @property
    def nbytes(self):
        """The length of the fragment."""
        return self._nbytes

    def test(self):
        """Whether the fragment has been moved. Never blocks."""
        return self._started.test()

    def wait(self):
        """Block until the fragment has been moved, and return its length."""
        self._started.wait()
        return self._nbytes


cdef class Convertor:
    """Convertor(message, memcpy=None, representation='native')
--

A message and a position in its packed bytes.

Each call moves as many bytes as its buffer holds, or as remain, and advances the position.
Fragments may split elements and come in any order. `memcpy` names the only modules that may move
them, separated by commas. The `representation` is "native" or "external32".
"""

    cdef Packer packer
    cdef int64_t at
    cdef bint busy
    cdef object __weakref__

    def __init__(self, message, memcpy=None, representation="native"):
        if not (type(representation) is str and representation in REPRESENTATIONS):
            representation = choice("representation", representation, REPRESENTATIONS)
        cdef bint is_native = representation == "native"
        cdef Packer packer = Packer.__new__(Packer) if is_native else External.__new__(External)
        packer.prepare(as_region(message), False, None, memcpy)
        self.packer, self.at = packer, 0

    @property
    def size(self):
        """The number of packed bytes in the whole message."""
        return self.packer.nbytes

    @property
    def position(self):
        """The next packed byte to move. Set it to anything from 0 to `size`."""
        return self.at

    @position.setter
    def position(self, position):
        if type(position) is not int or not 0 <= position <= self.packer.nbytes:
            position = integer("position", position)
            if not 0 <= position <= self.packer.nbytes:
                raise ValueError(f"position must be from 0 to {self.size}, got {position}")
        self.at = position

    def clone(self):
        """A convertor over the same message, whose position starts here and then is its own."""
        cdef Convertor other = type(self).__new__(type(self))
        other.packer, other.at = self.packer, self.at
        getattr(other, "__dict__", {}).update(getattr(self, "__dict__", {}))
        return other

    def __copy__(self):
        return self.clone()

    def pack(self, out, stream=None):
        """Pack the next fragment into `out`, and return its length."""
        return self.run(self.next(out, stream, True))

    def unpack(self, fragment, stream=None):
        """Unpack `fragment` at the position, and return how much of it was used."""
        return self.run(self.next(fragment, stream, False))

    def ipack(self, out, stream=None):
        """Start to pack the next fragment into `out`."""
        return self.start(self.next(out, stream, True))

    def iunpack(self, fragment, stream=None):
        """Start to unpack `fragment` at the position."""
        return self.start(self.next(fragment, stream, False))

    def segments(self, limit=1024):
        """The runs of memory from the position on, in batches of at most `limit`.

        The position moves past each batch as it is yielded, and the next begins wherever the
        position is by then. The default is Linux's limit for `os.pwritev`.
        """
        if isinstance(self.packer, External):
            raise ValueError("segments are bytes as they lie in memory, which is not external32")
        return self._batches(positive("limit", limit))

    def _batches(self, limit):
        parts = self.packer.region._parts or (self.packer.region,)
        starts = [0, *accumulate([part.size for part in parts])]
        while self.at < self.packer.nbytes:
            number = bisect_right(starts, self.at) - 1
            batch = Segments(parts[number], self.at - starts[number], self.at, limit)
            self.at += batch.nbytes
            yield batch

    def __repr__(self):
        return f"<Convertor at byte {self.at} of {self.packer.region!r}>"

    cdef Move next(self, buffer, stream, bint packing):
        cdef Region region = self.packer.region
        cdef Pointer packed = Pointer.__new__(Pointer)
        cdef Axes axes
        cdef int64_t room
        dtype = read_packed(buffer, "out" if packing else "fragment", packing, packed, &axes, &room)
        if not packing:
            check_writable(region)
            # A message of several types may come in a fragment of each.
            if type(self.packer) is Packer and region._element:
                check_packed(dtype, room, region, "fragment")
        cdef int64_t at = self.at
        return self.packer.move(packed, at, min(room, self.packer.nbytes - at), packing, stream)

    cdef run(self, Move move):
        self.advance(move, True)
        return move.nbytes

    cdef start(self, Move move):
        return Completion(self.advance(move, False), move.nbytes)

    cdef advance(self, Move move, bint waits):
        """Two threads that share a position would move one fragment twice, and skip the next."""
        with cython.critical_section(self):
            if self.busy or move.start != self.at:
                raise RuntimeError(SHARED)
            self.busy = True
        try:
            started = self.packer.run(move) if waits else self.packer.start(move)
            self.at = move.start + move.nbytes
        finally:
            with cython.critical_section(self):
                self.busy = False
        return started
