"""The checked arguments of recent blocking calls, for the next call with the same signature.

A signature has the shapes, strides and dtypes of NumPy's arrays, their distances within a message,
and all counts and types. So a call that has it differs only in where its two messages lie. What is
remembered keeps no array and no staging buffer.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX
from libc.string cimport memcmp, memcpy

from convertor.memory.pool cimport scratch
from convertor.messages.parsing cimport item_at, length
from convertor.messages.region cimport Region
from convertor.moves.program cimport parts_of
from convertor.packing.packer cimport are_modules_named

from ..node.library cimport Handle
from .handles cimport op_handle
from .routines cimport Items, add_items, add_word, read_items
from .traits cimport Traits, traits_of

from mpi4py import MPI

cnp.import_array()

cdef enum:
    RECENT_CALLS = 8  # of one method on one communicator


cdef enum:  # what an item is. Each is followed by its own words.
    ARRAY, NUMBER, NUMBERS, CONSTANT, LIST, TUPLE

cdef object IN_PLACE = MPI.IN_PLACE, MpiType = MPI.Datatype, Op = MPI.Op
cdef Handle IN_PLACE_ADDRESS = <int64_t>int(IN_PLACE)
cdef int LAYOUT_FLAGS = cnp.NPY_ARRAY_ALIGNED | cnp.NPY_ARRAY_WRITEABLE


@cython.final
@cython.freelist(8)
cdef class CheckedCall:
    """What the method `theirs` is given for a call's messages. None stands for a message itself.

    It `is_bound` to this one call if more than the signature has decided that.
    """

    cdef bint encode(self, Words *words, sendbuf, recvbuf, op) except -1:
        """Write the C function's arguments that come before the root, unless only mpi4py can."""
        cdef Items sent, received
        if not self.blocks[0] or (self.reduces and not isinstance(op, Op)):
            return False
        if self.sends and not read_items(sendbuf, False, self.blocks[0], &sent):
            return False
        if self.receives and not read_items(recvbuf, True, self.blocks[1], &received):
            return False
        if not self.sends:
            sent = received
            sent.address = IN_PLACE_ADDRESS if self.is_in_place else 0
        elif not self.receives:
            received = sent
            received.address = 0
        words.count = 0
        if self.has_one_buffer:
            add_items(words, &sent if self.sends else &received)
        elif not self.reduces:
            add_items(words, &sent)
            add_items(words, &received)
        elif sent.count == received.count and sent.datatype == received.datatype:
            add_word(words, sent.address)
            add_items(words, &received)
            add_word(words, op_handle(op))
        else:
            return False
        return True


cdef bint sign(
    Signature *signature, options, root, op, sendbuf, bint sends_per_rank, recvbuf,
    bint receives_per_rank, bint has_one_buffer,
) except -1:
    """Write a call's signature, and say whether it has one."""
    signature.count = 0
    signature.extents[0] = signature.extents[1] = Extent(0, INT64_MAX, 0)
    add(signature, address_of(options))  # which its class keeps
    add(signature, address_of(op))
    add_value(signature, root)
    add_message(signature, &signature.extents[0], sendbuf, sends_per_rank)
    add_message(signature, &signature.extents[1], recvbuf, receives_per_rank)
    signature.sides_meet = not has_one_buffer and extents_meet(signature)
    add(signature, signature.sides_meet)
    return signature.count <= MOST_WORDS and not are_modules_named()


cdef inline bint extents_meet(const Signature *signature) noexcept:
    cdef Extent sent = signature.extents[0], received = signature.extents[1]
    return max(sent.low, received.low) < min(sent.high, received.high)


cdef inline int64_t address_of(value) noexcept:
    return <int64_t><PyObject *>value


cdef inline void add(Signature *signature, int64_t word) noexcept:
    if signature.count < MOST_WORDS:
        signature.words[signature.count] = word
    signature.count += 1


cdef inline void spoil(Signature *signature) noexcept:
    signature.count = MOST_WORDS + 1


cdef inline bint add_length(Signature *signature, items) except -1:
    """Whether they are a list or a tuple that may fit."""
    if type(items) is not list and type(items) is not tuple:
        return False
    add(signature, length(items) << 8 | (LIST if type(items) is list else TUPLE))
    return signature.count + length(items) <= MOST_WORDS


cdef add_message(Signature *signature, Extent *extent, message, bint per_rank):
    cdef Py_ssize_t i
    if cnp.PyArray_CheckExact(message):
        add_array(signature, extent, <cnp.ndarray>message)
    elif add_length(signature, message):
        add(signature, per_rank)
        for i in range(length(message)):
            if i == 0 or per_rank:
                add_message(signature, extent, item_at(message, i), False)
            else:
                add_value(signature, item_at(message, i))
    elif message is None or message is IN_PLACE:
        add_value(signature, message)
    else:
        spoil(signature)


cdef inline void add_dtype(Signature *signature, cnp.ndarray array, int kind) noexcept:
    """That of numbers says all by its code and its byte order."""
    if not cnp.PyArray_ISNUMBER(array) or cnp.PyDataType_HASFIELDS(array.descr):
        spoil(signature)
    cdef int64_t code = array.descr.type_num << 8 | array.descr.byteorder
    code = code << 16 | cnp.PyArray_FLAGS(array) & LAYOUT_FLAGS
    add(signature, (code << 8 | array.ndim) << 8 | kind)


cdef void add_array(Signature *signature, Extent *extent, cnp.ndarray array) noexcept:
    cdef int64_t address = <int64_t>cnp.PyArray_DATA(array), distance
    cdef int64_t low = address, high = address + cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    extent.origin = extent.origin or address
    add_dtype(signature, array, ARRAY)
    add(signature, address - extent.origin)
    for axis in range(array.ndim):
        add(signature, array.shape[axis])
        add(signature, array.strides[axis])
        distance = max(array.shape[axis] - 1, 0) * array.strides[axis]
        low += min(0, distance)
        high += max(0, distance)
    extent.low = min(extent.low, low)
    extent.high = max(extent.high, high)


cdef add_value(Signature *signature, value):
    """Counts, displacements or types."""
    cdef Py_ssize_t i
    cdef int overflow = 0
    cdef Traits traits
    if type(value) is int:
        add(signature, NUMBER)
        add(signature, PyLong_AsLongLongAndOverflow(value, &overflow))
        if overflow:
            spoil(signature)
    elif value is None or value is IN_PLACE:
        add(signature, address_of(value) << 8 | CONSTANT)
    elif type(value) is MpiType and (traits := traits_of(value)) and traits.is_predefined:
        add(signature, address_of(traits) << 8 | CONSTANT)
    elif add_length(signature, value):
        for i in range(length(value)):
            add_value(signature, item_at(value, i))
    elif cnp.PyArray_CheckExact(value):
        add_numbers(signature, <cnp.ndarray>value)
    else:
        spoil(signature)


cdef void add_numbers(Signature *signature, cnp.ndarray array) noexcept:
    cdef Py_ssize_t nbytes = cnp.PyArray_NBYTES(array), words = 1 + nbytes // 8
    add_dtype(signature, array, NUMBERS)
    add(signature, nbytes)
    cdef bint is_flat = array.ndim <= 1 and cnp.PyArray_IS_C_CONTIGUOUS(array)
    if not is_flat or signature.count + words > MOST_WORDS:
        spoil(signature)
        return
    signature.words[signature.count + words - 1] = 0
    memcpy(&signature.words[signature.count], cnp.PyArray_DATA(array), nbytes)
    signature.count += words


cdef CheckedCall recall(list recent, const Signature *signature):
    """The call with a signature, aimed at its messages; or None. It leaves the list meanwhile."""
    cdef Py_ssize_t i, nbytes = signature.count * sizeof(int64_t)
    cdef CheckedCall checked = None
    with cython.critical_section(recent):
        for i in reversed(range(len(recent))):
            words = (<CheckedCall>recent[i]).words
            if len(words) == nbytes and not memcmp(<char *>words, signature.words, nbytes):
                checked = <CheckedCall>recent.pop(i)
                break
    if checked is not None:
        aim(checked.send, signature.extents[0].origin - checked.origins[0])
        aim(checked.recv, signature.extents[1].origin - checked.origins[1])
    return checked


cdef remember(list recent, CheckedCall checked, const Signature *signature, op):
    """Keep a call that has completed, unless its checks depended on more than its signature."""
    if checked.words is None:
        if checked.is_bound or not (can_move(checked.send) and can_move(checked.recv)):
            return
        if signature.sides_meet and not (is_staged(checked.send) or is_staged(checked.recv)):
            return
        checked.words = (<char *>signature.words)[: signature.count * sizeof(int64_t)]
        checked.op = op  # so that no other takes its address
        disown(checked.send)
        disown(checked.recv)
    checked.origins[0] = signature.extents[0].origin
    checked.origins[1] = signature.extents[1].origin
    if is_staged(checked.send):
        checked.send.buffer = None
    if is_staged(checked.recv):
        checked.recv.buffer = None
    recent.append(checked)
    if len(recent) > RECENT_CALLS:
        del recent[0]


cdef inline bint is_staged(Argument argument) noexcept:
    return argument is not None and argument.staged


cdef bint can_move(Argument argument) except -1:
    """Whether a shift of its region's pointers is all that it takes to serve other arrays."""
    if argument is None:
        return True
    if type(argument) is not Argument or argument.packer.region._first.owners is not None:
        return False
    return argument.staged or argument.buffer is argument.packer.region._first


cdef disown(Argument argument):
    """The caller of a blocking call keeps its arrays."""
    cdef Region region
    if argument is not None:
        for region in parts_of(argument.packer.region._first) or (argument.packer.region,):
            region._first.owner = region._first.guard = None


cdef aim(Argument argument, int64_t shift):
    if argument is None:
        return
    shift_by(argument.packer.region, shift)
    for part in parts_of(argument.packer.region._first):
        shift_by(part, shift)
    if argument.staged:
        argument.buffer = scratch(None, argument.nbytes)


cdef inline void shift_by(Region region, int64_t shift) noexcept:
    region._first.address += shift
    region._origin += shift
