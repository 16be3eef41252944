"""What a memcpy module is asked to do, and what it answers."""

cimport cython

from .program cimport Joined, Piece

from datatypes.layout import Run


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Move:
    """`nbytes` of a program or a layout, from the packed position `start`, to or from a buffer.

    `user` is the layout's first byte and `packed` the fragment's. The move has been checked: both
    sides lie within their buffers, apart, and `nbytes` is positive.

    If it is not `watched`, nobody will wait for it, so a stream must order it or it must be done.
    If it is `blocking`, the caller waits at once, so the module may do that itself.
    """

    def __init__(
        self, program, Pointer user not None, Pointer packed not None, int64_t start,
        int64_t nbytes, bint packing, stream=None, bint watched=True,
    ):
        user.check(not packing)
        packed.check(packing)
        self.program = program if isinstance(program, Program) else Program(program)
        self.user, self.packed, self.start, self.nbytes = user, packed, start, nbytes
        self.packing, self.stream, self.watched = packing, stream, watched

    @staticmethod
    def contiguous(source, target, nbytes, stream):
        """The copy of `nbytes` from one address to another."""
        return Move(Run(nbytes), source, target, 0, nbytes, True, stream)

    @property
    def layout(self):
        return self.program.layout

    @property
    def packed_stream(self):
        """The stream, if it suits the packed side. It belongs to the message's device."""
        return self.stream if self.user.device in (None, self.packed.device) else None

    @property
    def on_host(self):
        return self.user.device is None and self.packed.device is None

    def replace(self, **changes):
        """A copy with some fields changed."""
        move = self.clone()
        for name, value in changes.items():
            setattr(move, name, value)
        return move

    def stages(self, other, int64_t done, int64_t length, Pointer bounce, int64_t skip=0):
        """The two moves that take a fragment into a bounce buffer and out of it.

        The fragment begins after `done` of this move's bytes. `other` is the program of the packed
        side, whose first `skip` bytes are no part of the move.
        """
        length = min(length, self.nbytes - done)
        ours = new_move(
            self.program, self.user, bounce, self.start + done, length, self.packing, self.stream
        )
        theirs = Move(
            other, self.packed, bounce, skip + done, length, not self.packing, self.packed_stream
        )
        return (ours, theirs) if self.packing else (theirs, ours)

    cdef Move clone(self):
        """The same move, for a caller who has not promised to wait at once."""
        cdef Move move = new_move(
            self.program, self.user, self.packed, self.start, self.nbytes, self.packing, self.stream
        )
        move.watched = self.watched
        return move

    cpdef Move within(self, int64_t start, int64_t stop):
        """The part of the move between two packed positions."""
        cdef Move move = self.clone()
        move.start, move.nbytes = start, stop - start
        if start != self.start:
            move.packed = self.packed.shifted(start - self.start)
        return move

    cdef bint advance(self, Part *part) except -1:
        """Go on to the next part, if there is one. Before the first, `part.nbytes` is 0."""
        cdef int64_t begin = 0
        if part.nbytes == 0:
            part.packed, part.number = self.packed.address, 0
            if type(self.program) is Joined:
                part.number = (<Joined>self.program).piece_at(self.start, &begin)
            part.start = self.start - begin
        else:
            part.packed, part.start, part.number = part.packed + part.nbytes, 0, part.number + 1
        part.nbytes = self.packed.address + self.nbytes - part.packed
        if part.nbytes == 0:
            return False
        part.program, part.user = <PyObject *>self.program, <PyObject *>self.user
        cdef Piece piece
        if type(self.program) is Joined:
            piece = (<Joined>self.program).pieces[part.number]
            part.program, part.user = piece.program, piece.first
            part.nbytes = min(part.nbytes, (<Program>piece.program).size - part.start)
        return True

    cdef Move only(self, const Part *part):
        """A part, as a move of its own."""
        if type(self.program) is not Joined:
            return self
        cdef Move move = self.clone()
        move.program, move.user = <Program>part.program, <Pointer>part.user
        move.packed = self.packed.shifted(part.packed - self.packed.address)
        move.start, move.nbytes = part.start, part.nbytes
        return move

    cpdef list split(self):
        """A move for each piece of a concat that the fragment touches; or else just this one."""
        cdef Part part
        cdef list moves = []
        part.nbytes = 0
        while self.advance(&part):
            moves.append(self.only(&part))
        return moves or [self]

    cpdef fix_stream(self):
        """Decide on the stream now, so that all the steps of the move share it."""
        if self.user.device is not None:
            self.stream = self.user.device.stream(self.stream, self.user, self.packed)


cdef Move new_move(
    Program program, Pointer user, Pointer packed, int64_t start, int64_t nbytes, bint packing,
    stream,
):
    cdef Move move = Move.__new__(Move)
    move.program, move.user, move.packed, move.stream = program, user, packed, stream
    move.start, move.nbytes, move.packing, move.watched = start, nbytes, packing, True
    return move


cdef class Module:
    """A way to carry out moves. Of those that do not refuse one, the highest priority gets it."""

    def __init__(self, name, priority):
        self.name, self.priority = name, priority

    cpdef refusal(self, Move move):
        """Why this module cannot serve `move`, or None if it can."""
        raise NotImplementedError

    cpdef start(self, Move move):
        """Start `move` and return its `Completion`. Keep its memory alive until it is complete."""
        raise NotImplementedError

    cpdef list start_all(self, list moves):
        """`start` for each of several moves that share their direction, stream and device."""
        return [self.start(move) for move in moves]

    cdef bint moves_rows(self) noexcept:
        """Whether it has `move_rows`. Any other module gets those rows as a `take`."""
        return False

    cdef move_rows(self, const RowMove *move):
        """Carry out a move by a list of rows that is used once, and so does not repay a program."""
        raise NotImplementedError

    def copy(self, move, source):
        """Start an unpack from position 0 whose packed side has the program `source` too.

        None if the module has no such copy.
        """
        return None

    def encodes(self, copy, queueing):
        """Whether `instructions` takes a copy. Any other is carried out by Python calls."""
        return False

    def instructions(self, copies, queueing):
        """Instructions that carry out some copies, without Python."""
        raise NotImplementedError

    def describe(self, move):
        """The copies that `move` would take, in a few words."""
        raise NotImplementedError

    def absence(self):
        """Why this module can serve nothing on this machine, or None if it can."""
        return None
