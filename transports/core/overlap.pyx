"""Whether MPI would write a call's receive over its send, which must then be staged."""

from libc.stdint cimport int64_t

from convertor.messages.parsing cimport buffer_of, item_at, length, named_type
from convertor.moves.program cimport Program

from .argument cimport RECEIVE, SEND
from .blocks cimport w_items
from .forms cimport W, WHOLE, single
from .own cimport in_v_form, item_extent, span_of
from .traits cimport Traits, traits_of

from functools import lru_cache

import numpy as np
from mpi4py import MPI

from datatypes import axes, struct
from datatypes.layout import Run
from datatypes.runs import runs_meet

may_meet = lru_cache(maxsize=256)(axes.may_meet)  # a program swaps the same faces on every step
cdef object BOTTOM = MPI.BOTTOM, BYTE = MPI.BYTE, MpiType = MPI.Datatype
cdef dict judgements = {}  # of `types_meet`

cdef enum:
    KEPT_JUDGEMENTS = 1024


cdef bint overwrites(Options options, sendbuf, Argument send, recvbuf, Argument recv) except -1:
    """Whether the receive of a `Sendrecv` may land on its send."""
    if not buffers_meet(sendbuf, send, recvbuf, recv):
        return False
    if derived_types(sendbuf, send, recvbuf, recv):
        return types_meet(sendbuf, send, recvbuf, recv)
    send = send or single(options, sendbuf, SEND, None, None)
    return bytes_meet(send, recv or single(options, recvbuf, RECEIVE, None, None))


cdef bint buffers_meet(sendbuf, Argument send, recvbuf, Argument recv) except -1:
    """A quick first look. Each side is an argument; or if that is None, a message of mpi4py's own.

    Then `types_meet` decides if either has `derived_types`, and else `bytes_meet`.
    """
    if (send is not None and send.staged) or (recv is not None and recv.staged):
        return False
    if is_at_bottom(sendbuf, send) or is_at_bottom(recvbuf, recv):
        return derived_types(sendbuf, send, recvbuf, recv)
    cdef Span one = span(sendbuf, send), other = span(recvbuf, recv)
    return max(one.start, other.start) < min(one.start + one.nbytes, other.start + other.nbytes)


cdef inline bint is_at_bottom(message, Argument argument) noexcept:
    return argument is None and length(message) > 0 and item_at(message, 0) is BOTTOM


cdef bint derived_types(sendbuf, Argument send, recvbuf, Argument recv) except -1:
    """Whether a side goes straight to mpi4py under a derived type, or in a w form."""
    return send is None and is_derived(sendbuf) or recv is None and is_derived(recvbuf)


cdef bint types_meet(
    sendbuf, Argument send, recvbuf, Argument recv, Form send_form=WHOLE, Form recv_form=WHOLE,
    Py_ssize_t dests=1, Py_ssize_t sources=1,
) except -1:
    """Whether MPI may be given a byte in both. The answer is kept for these types and places."""
    sendbuf = sendbuf if send is None else send.spec()
    recvbuf = recvbuf if recv is None else recv.spec()
    cdef Span one = span(sendbuf, None), other = span(recvbuf, None)
    distance = other.start - one.start
    key = as_key(sendbuf, one, send_form, dests), as_key(recvbuf, other, recv_form, sources), distance
    if (meet := judgements.get(key)) is None:
        if len(judgements) >= KEPT_JUDGEMENTS:
            judgements.clear()
        sent, received = blocks_of(sendbuf, send_form, dests), blocks_of(recvbuf, recv_form, sources)
        meet = judgements[key] = blocks_meet(sent, received, distance)
    return meet


cdef tuple as_key(message, Span memory, Form form, Py_ssize_t peers):
    """All that decides which bytes of its buffer a message has."""
    cdef int64_t itemsize = item_extent(item_at(message, 0), None) if length(message) > 0 else 0
    return by_value(message, 1), memory.nbytes, itemsize, <int>form, peers


cdef tuple by_value(items, Py_ssize_t first):
    """A list's counts, displacements and types from the `first` on."""
    cdef list values = []
    cdef Py_ssize_t i
    for i in range(first, length(items)):
        item = item_at(items, i)
        if isinstance(item, MpiType):
            item = traits_of(item)
        elif length(item) >= 0:
            item = type(item), by_value(item, 0)  # a tuple is a pair, where a list has counts
        elif not (item is None or isinstance(item, (int, str))):
            item = np.shape(item), tuple(np.ravel(item).tolist())
        values.append(item)
    return tuple(values)


cdef tuple blocks_of(message, Form form, Py_ssize_t peers):
    """The counts, the displacements in bytes and the `Traits` of a message."""
    if form == W:
        _, counts, displacements, types = w_items(message, peers)
        return counts, displacements, [traits_of(each) for each in types]
    buffer, counts, displacements, datatype = in_v_form(message, form, peers)
    extent = item_extent(buffer, datatype)
    if datatype is None:
        counts, datatype = [count * extent for count in counts], BYTE
    return counts, [each * extent for each in displacements], [traits_of(datatype)] * peers


cdef bint blocks_meet(sent, received, distance) except -1:
    placed = []
    for counts, displacements, traits in sent, received:
        members = [None if each is None else (<Traits>each).datatype() for each in traits]
        if None in members:  # which we could not pack
            return False
        placed.append(struct(counts, displacements, members)._placed)
    (here, ours), (there, theirs) = placed
    distance += there - here
    if not (ours.size and theirs.size and axes.may_meet(ours, theirs, distance)):
        return False
    return runs_meet(ours, theirs, distance)


cdef Span span(message, Argument argument) except *:
    if argument is not None:
        return Span(argument.buffer.address, argument.nbytes)
    return span_of(buffer_of(message))


cdef bint is_derived(message) except -1:
    named = named_type(message)
    if named is None or length(named) >= 0:
        return named is not None
    cdef Traits traits = traits_of(named)
    return traits is not None and not traits.is_predefined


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
