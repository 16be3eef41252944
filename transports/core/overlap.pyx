"""Whether MPI would write a call's receive over its send, which must then be staged."""

from libc.stdint cimport int64_t

from convertor.memcpy.program cimport Program
from convertor.messages.parsing cimport Span, item_at, length, named_type

from .own cimport span_of

from functools import lru_cache

from mpi4py import MPI

from datatypes import axes
from datatypes.layout import Run

may_meet = lru_cache(maxsize=256)(axes.may_meet)  # a program swaps the same faces on every step


cdef bint buffers_meet(sendbuf, Argument send, recvbuf, Argument recv) except -1:
    """A quick first look. Each side is an argument; or if that is None, a message of mpi4py's own.

    Those with derived types are left to MPI, since their buffer is usually one and the same, and
    to compare the types would take several times as long as a small call.
    """
    if (send is not None and send.staged) or (recv is not None and recv.staged):
        return False
    cdef Span one = span(sendbuf, send), other = span(recvbuf, recv)
    if max(one.start, other.start) >= min(one.start + one.nbytes, other.start + other.nbytes):
        return False
    return not (send is None and is_derived(sendbuf) or recv is None and is_derived(recvbuf))


cdef inline Span span(message, Argument argument) except *:
    if argument is not None:
        return Span(argument.buffer.address, argument.nbytes)
    return span_of(item_at(message, 0) if length(message) > 0 else message)


cdef bint is_derived(message) except -1:
    named = named_type(message)
    return length(named) >= 0 or (isinstance(named, MPI.Datatype) and not named.is_predefined)


cdef bint bytes_meet(Argument send, Argument recv) except -1:
    """False only if MPI is given no byte in both."""
    if send.staged or recv.staged:
        return False
    cdef int64_t distance = recv.buffer.address - send.buffer.address
    if not (send.packer.region._program.contiguous and recv.packer.region._program.contiguous):
        return may_meet(layout_of(send), layout_of(recv), distance)
    cdef list ours = send.blocks or [(0, send.nbytes)], theirs = recv.blocks or [(0, recv.nbytes)]
    cdef Py_ssize_t i = 0, j = 0
    cdef int64_t start, stop, their_start, their_stop
    while i < len(ours) and j < len(theirs):  # both are sorted
        (start, stop), (their_start, their_stop) = ours[i], theirs[j]
        if stop <= their_start + distance:
            i += 1
        elif their_stop + distance <= start:
            j += 1
        else:
            return True
    return False


cdef layout_of(Argument argument):
    cdef Program program = argument.packer.region._program
    is_part = program.contiguous and argument.nbytes < program.size
    return Run(argument.nbytes) if is_part else program.layout
