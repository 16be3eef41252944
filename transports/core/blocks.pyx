"""The v and w forms of a collective's message: a block of its own for each peer.

In a w form, which is `typed` here, each block also has a type of its own.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT64_MAX, int64_t

from convertor.memory.pointer cimport lineage
from convertor.messages.parsing cimport (
    Buffer, Span, as_count, as_region, is_type, item_at, length, list_items, new_buffer
)
from convertor.messages.region cimport Region

from .argument cimport new_argument
from .elements cimport check_match
from .forms cimport at_address
from .wire cimport Unit, unit_of

from functools import lru_cache

import numpy as np
from mpi4py import MPI

from convertor import concat
from convertor.messages.arrays import as_array
from convertor.messages.indices import on_host
from datatypes import struct
from datatypes.arguments import integers, naturals
from datatypes.coercion import as_datatype
from datatypes.datatype import sole

cnp.import_array()

AMBIGUOUS = "The list [a, b] was read as [buffer, counts]; for two messages, write [a, Region(b)]"


cdef bint is_per_rank(message, bint typed, Py_ssize_t peers) except -1:
    """Whether a list has a message for each rank. One that mpi4py can read is mpi4py's."""
    if not 2 <= length(message) <= 4 or length(item_at(message, 0)) >= 0:
        return True
    last = item_at(message, -1)
    if isinstance(last, (list, tuple)):  # counts or types, unless it is [buffer, type]
        return length(last) > 1 and is_type(item_at(last, -1)) and not is_type(item_at(last, 0))
    if isinstance(last, Region):
        return True
    if not (cnp.PyArray_Check(last) or isinstance(last, (bytes, bytearray))):
        if is_type(last) or not hasattr(last, "shape"):
            return False
    return typed or len(message) > 2 or (peers == 2 and not are_two_counts(message[0], last))


cdef bint are_two_counts(buffer, last) except -1:
    """Whether `[buffer, last]` gives counts for two ranks, and not a message for each."""
    array = last if cnp.PyArray_Check(last) else as_array(last, "the list's last item")
    if array.dtype.kind not in "iu" or array.shape not in ((), (2,)):
        return False
    of_one_array = lineage(buffer)[-1] is lineage(last)[-1]
    return not (of_one_array and getattr(buffer, "dtype", None) == last.dtype)


cdef bint is_ambiguous(message, Py_ssize_t peers) except -1:
    """Whether a v form is read as `[buffer, counts]`, but could be meant as two messages."""
    if peers != 2 or length(message) != 2:
        return False
    first, last = message
    if type(first) is not type(last) or getattr(last, "shape", None) != (2,):
        return False
    return first.dtype == last.dtype and are_two_counts(first, last)


cdef list for_each(name, given, Py_ssize_t peers, bint stride):
    """A number for each peer. A single one stands for all, or is the `stride` between them."""
    cdef list values
    if not isinstance(given, (list, tuple)):
        if not (type(given) is int or cnp.PyArray_CheckExact(given)):
            given = on_host(given, name)
        if cnp.PyArray_Check(given) and cnp.PyArray_NDIM(given) == 1:
            given = given.tolist()
        elif type(given) is int or np.ndim(given) == 0:
            number = as_count(name, given)
            return [number * peer if stride else number for peer in range(peers)]
        else:
            given = naturals(name, given).tolist()
    values = [as_count(name, each) for each in given]
    if len(values) != peers:
        raise ValueError(f"expected {peers} {name}, one for each peer, got {len(values)}")
    return values


@cython.overflowcheck(True)
cdef list consecutive(list counts):
    """The displacements of blocks that follow one another."""
    cdef list displacements = []
    cdef int64_t count, end = 0
    for count in counts:
        displacements.append(end)
        end += count
    return displacements


@cython.overflowcheck(True)
cdef (int64_t, int64_t) hull(list counts, list displacements) except *:
    """Where the lowest block begins and the highest ends. Without displacements they touch."""
    cdef int64_t peer, count, at, low = INT64_MAX, high = 0
    for peer, count in enumerate(counts):
        if count:
            at = high if displacements is None else displacements[peer]
            low, high = min(low, at), max(high, at + count)
    return min(low, high), high


cdef bint are_small_integers(numbers) except -1:
    if type(numbers) is not list:
        return False
    for each in <list>numbers:
        if type(each) is not int or not -INT64_MAX < each < INT64_MAX:
            return False
    return True


cdef tuple w_items(message, Py_ssize_t peers):
    """The buffer, counts, displacements and types of a w form."""
    buffer, counts, displacements, types = list_items(message)
    if len(message) == 2 and not counts:
        counts, displacements, types = [1] * peers, [0] * peers, types or []
    elif displacements is None or not isinstance(types, (list, tuple)):
        raise ValueError(
            "expected [buffer, types], [buffer, counts, displacements, types], or a list with a "
            "message for each rank"
        )
    counts = for_each("counts", counts, peers, False)
    if not are_small_integers(displacements):
        displacements = integers("displacements", on_host(displacements, "displacements")).tolist()
    if not len(types) == len(displacements) == peers:
        raise ValueError(f"expected {peers} counts, displacements and types, one for each peer")
    return buffer, counts, displacements, types


cdef Argument in_blocks(
    bint typed, message, Options options, bint direct, int use, stream, Py_ssize_t peers,
    tuple absent
):
    """The argument of a v or a w form. Nothing comes from the `absent` peers."""
    cdef bint listed = isinstance(message, (list, tuple))
    cdef Argument argument
    order = options.order
    if listed and is_per_rank(message, typed, peers):
        argument = per_rank(typed, message, order, use, stream, peers, absent)
    elif not typed:
        message = message if listed else (as_region(message, order), None)
        try:
            argument = counted(message, order, use, stream, peers, absent)
        except (IndexError, ValueError) as error:
            if is_ambiguous(message, peers):
                raise type(error)(f"{error}. {AMBIGUOUS}") from None
            raise
    elif listed:
        argument = by_types(message, use, stream, peers, absent)
    else:
        raise TypeError(f"a w form takes a list, got {type(message).__name__}")
    argument.place(options, direct)
    return argument


cdef Argument per_rank(bint typed, messages, order, int use, stream, peers, tuple absent):
    if len(messages) != peers:
        raise ValueError(f"expected a message for each of {peers} peers, got {len(messages)}")
    cdef Region region, first = None
    cdef list regions = [], sizes = [], elements = []
    for peer, message in enumerate(messages):
        region = None if peer in absent else as_region(message, order)
        sizes.append(0 if region is None else region._program.size)
        elements.append(None if region is None else region._element)
        if region is None or not region._program.size:
            continue
        regions.append(region)
        if first is None:
            first = region
        elif region._first.device is not first._first.device:
            raise ValueError(f"the list's messages need one memory, got {first!r} and {region!r}")
        elif not (typed or (first.item is region.item and first.item is not None)):
            check_match(first, region, "the list's messages")
    cdef Argument argument = new_argument(concat(*regions), use, None, stream)
    end_to_end(argument, sizes, elements if typed else None)
    return argument


cdef end_to_end(Argument argument, list sizes, list elements):
    """Describe packed blocks of these sizes, each of its own element if there are `elements`."""
    cdef Unit unit = unit_of(argument.packer.region._element)
    cdef list counts = [], displacements = [], types = [], blocks = []
    cdef int64_t peer, nbytes, start = 0
    for peer, nbytes in enumerate(sizes):
        if elements is not None:
            unit = unit_of(elements[peer])
            types.append(unit.datatype)
        counts.append(nbytes // unit.size)
        displacements.append(start if elements is not None else start // unit.size)
        blocks.append((start, start + nbytes))
        start += nbytes
    argument.count, argument.displacements, argument.blocks = counts, displacements, blocks
    argument.datatype = unit.datatype if elements is None else types


cdef Argument by_types(message, int use, stream, peers, tuple absent):
    """Blocks of different datatypes, at displacements in bytes."""
    buffer, counts, displacements, types = w_items(message, peers)
    for peer in absent:
        counts[peer] = 0
    members = tuple([as_datatype(each, "each of the types") for each in types])
    joined, sizes, elements = _joined(tuple(counts), tuple(displacements), members)
    if buffer is MPI.BOTTOM:
        region = at_address(0, 1, joined)
    else:
        region = Region(b"" if buffer is None else buffer, joined, 1)
    cdef Argument argument = new_argument(region, use, None, stream)
    end_to_end(argument, sizes, elements)
    return argument


@lru_cache(maxsize=64)  # a transpose uses the same types on every step
def _joined(counts, displacements, members):
    """All peers' blocks as one type; and the size and the element of each."""
    sizes = [count * member.size for count, member in zip(counts, members)]
    return struct(counts, displacements, members), sizes, [sole(m._elements) for m in members]


@cython.overflowcheck(True)
cdef Argument counted(message, order, int use, stream, Py_ssize_t peers, tuple absent):
    """Blocks of different lengths. Those of a view count in its elements."""
    source, given, placed, datatype = list_items(message, tuple)  # a list holds counts
    cdef Buffer buffer = new_buffer(source, datatype, order)
    cdef list counts, displacements
    cdef Py_ssize_t peer
    if given is None:
        each, extra = divmod(buffer.capacity(0), peers or 1)
        counts = [each + (peer < extra) for peer in range(peers)]
    else:
        counts = for_each("counts", given, peers, False)
    if placed is None:
        displacements = consecutive(counts)
    else:
        displacements = for_each("displacements", placed, peers, True)
    for peer in absent:
        counts[peer] = 0

    cdef int64_t low, high, at, count
    low, high = hull(counts, displacements)
    cdef Span part
    cdef Argument argument = new_argument(buffer.items(high - low, low, &part), use, None, stream)
    argument.narrow(part.start, part.nbytes)

    cdef Unit unit = unit_of(argument.packer.region._element)
    cdef int64_t units = buffer.size // unit.size
    cdef list blocks = []
    for peer in range(peers):
        count = counts[peer]
        at = <int64_t>displacements[peer] - low if count else 0
        counts[peer], displacements[peer] = count * units, at * units
        if count:
            blocks.append((at * buffer.size, (at + count) * buffer.size))
    blocks.sort()
    argument.count, argument.displacements, argument.blocks = counts, displacements, blocks
    argument.datatype = unit.datatype
    return argument
