"""A file's reads and writes of any message. Device memory is always staged."""

cimport cython
from libc.stdint cimport int64_t

from ..core.argument cimport PARTLY, RECEIVE, SEND, Argument, Options, argument_of
from ..core.forms cimport ordinary
from ..core.keeping cimport keeping
from ..core.own cimport is_mpi4pys, size_of, with_64_bit_types
from ..core.traits cimport has_longs, with_sound_types
from ..core.transfer cimport new_transfer
from ..core.wire cimport Unit, unit_of
from ..node.pending cimport progress

import math
import operator
from array import array

from mpi4py import MPI
from mpi4py.MPI import BYTE

from convertor import Convertor
from convertor.memory.pointer import host_bytes

from ..core.collective import Completes
from ..core.long_runs import as_vectors
from ..core.request import Request
from ..core.traits import LONGS
from .file_end import (
    IS_OPEN_MPI, has_passed_end, is_wrong_past_end, passed_end, readable_bytes, shared_offset,
    view_of,
)

# Small enough to be in the cache still when MPI reads it, and to leave room for MPI's own buffers.
FRAGMENT_BYTES = 8 << 20
# MPI lists a derived type's runs, at about 40 bytes each. Short ones also take longer than a copy.
SHORTEST_RUN = 512

cdef list WHOLE = [(0, 0, 0)]  # the fragments of a message that mpi4py takes as it is
cdef int64_t REFUSED = 2**62  # in place of a number of fragments
cdef tuple REFUSALS = (
    ArithmeticError, BufferError, LookupError, MemoryError, TypeError, ValueError
)
# By a file's handle: the argument of the split call that has begun, and what mpi4py was given.
cdef dict split_calls = {}


def method(row, theirs, list parameters):
    """The method for a row of the `Method` table, from mpi4py's and the names of its parameters."""
    cdef Access access = Access(row, theirs)
    cdef list names = parameters[1:]

    def file_access(file, *given, stream=None, **call):
        cdef Py_ssize_t i
        for i in range(len(given)):
            if i == len(names) or names[i] in call:
                return theirs(file, *given, **call)  # which says what is wrong
        for i in range(len(given)):
            call[names[i]] = given[i]
        progress(False)
        return access.call(file, call, stream)

    return file_access


@cython.final
cdef class Access:
    """One method of mpi4py's, and what its row says of it. A `call` has its arguments by name."""

    cdef object row, theirs
    cdef str name
    cdef bint reads, is_collective, has_offset, is_shared
    cdef bint blocks, is_nonblocking, begins, ends

    def __init__(self, row, theirs):
        self.row = row
        self.theirs = theirs
        self.name = row.name
        self.reads = row.recv is not None
        self.is_collective = "_all" in self.name
        self.has_offset = "_at" in self.name
        self.is_shared = "shared" in self.name or "ordered" in self.name
        self.blocks = row.completes is Completes.ON_RETURN
        self.is_nonblocking = self.name.startswith("I")
        self.begins = self.name.endswith("_begin")
        self.ends = self.name.endswith("_end")

    cdef call(self, file, dict call, stream):
        if self.ends:
            return self.end(file, call)
        if self.is_nonblocking and (
            self.name == "Iread_shared" or not (IS_OPEN_MPI or view_of(file).is_native)
        ):
            return self.completed_at_once(file, call, stream)
        if self.blocks and not self.is_shared:
            return self.in_fragments(file, call, stream)
        return self.in_one_call(file, call, self.argument(file, call, stream))

    cdef Argument argument(self, file, dict call, stream):
        """That of a call's message, not yet placed; or None, if mpi4py can take its `buf`."""
        message, order = call.get("buf"), (<Options>type(file)._options).order
        # The status of a read does not always show where the file has ended.
        cdef int use = RECEIVE | PARTLY if self.reads else SEND
        cdef Argument argument = None
        cdef Unit unit
        if is_mpi4pys(message, order):
            nbytes, are_longs = size_of(message), has_longs(message)
            if "buf" in call:
                call["buf"] = with_sound_types(with_64_bit_types(message))
        else:
            argument = argument_of(message, order, use, None, stream)
            unit = unit_of(argument.packer.region._element)
            nbytes, are_longs = argument.nbytes, unit.element in LONGS
            if not (unit.exists and unit.is_basic) and not (view := view_of(file)).is_native:
                raise TypeError(  # MPICH would crash
                    f"MPI converts only one basic type to {view.datarep}, got {argument.region!r}; "
                    'use a Convertor with representation="external32", and a native view'
                )
        if are_longs and not view_of(file).is_native:
            if not self.reads:  # MPI would cut a value that does not fit, where this raises
                whole = Convertor(
                    argument.region if argument else ordinary(message), None, "external32"
                )
                whole.pack(bytearray(whole.size))
            return argument  # they are smaller in the file, so their bytes say nothing of its end
        if not self.reads:
            if self.is_collective and IS_OPEN_MPI and nbytes:
                file._last_write = self.offset(file, call, nbytes), nbytes
            return argument
        offset = self.offset(file, call, nbytes)
        if offset is None or (readable := readable_bytes(file, offset, nbytes)) == nbytes:
            return argument
        argument = argument or argument_of(ordinary(message), order, use, None, stream)
        argument.clip(readable)
        return argument

    cdef offset(self, file, dict call, nbytes):
        """Where a call begins in the view. None if that is unknown, or MPI minds the end itself."""
        if self.has_offset:
            return operator.index(call.get("offset", 0))
        if not self.is_shared:
            return file.Get_position()
        if is_wrong_past_end(file, self.name):
            return shared_offset(file, self.name, nbytes)

    cdef bint is_in_doubt(self, file) except -1:
        """Whether a read by the shared pointer was not clipped, and may have invented values."""
        if not (self.reads and self.is_shared and is_wrong_past_end(file, self.name)):
            return False
        return has_passed_end(file)

    cdef Argument packed(self, Argument argument, int64_t start, int64_t nbytes):
        """A fragment that MPI may use, and whose `unpack` then puts a read in place."""
        cdef Argument fragment = argument.fragment(start, nbytes)
        fragment.pack()
        fragment.arrived = fragment.nbytes if self.reads else 0
        return fragment

    cdef in_one_call(self, file, dict call, Argument unplaced):
        """A call that must be a single one of MPI's."""
        cdef Argument argument = unplaced and self.packed(unplaced, 0, unplaced.nbytes)
        if self.blocks:
            run(self.theirs, file, call, argument)
            if self.is_in_doubt(file):
                raise passed_end(self.name)
            return None
        if argument is not None:
            call["buf"] = argument.spec()
        request = self.theirs(file, **call)
        if self.begins:
            split_calls[file.handle] = argument, call["buf"]
            return None
        if self.reads and argument is not None and argument.staged:
            return new_transfer(Request, request, None, argument, False)
        return keeping(request)

    cdef completed_at_once(self, file, dict call, stream):
        """A call that returns a request, and that the MPI would get wrong.

        Another rank's read can push `Iread_shared` past the end, where it would never end. MPICH
        and its relatives convert to external32 only in blocking calls.
        """
        name = self.name[1:].capitalize().removesuffix("_all")  # a collective would wait for others
        row = self.row._replace(name=name, completes=Completes.ON_RETURN)
        cdef Access blocking = Access(row, getattr(MPI.File, name))
        call["status"] = status = MPI.Status()
        blocking.in_one_call(file, call, blocking.argument(file, call, stream))
        return keeping(complete_request(status.Get_elements(BYTE)))

    cdef end(self, file, dict call):
        if file.handle not in split_calls:
            return run(self.theirs, file, call, None)
        argument, call["buf"] = split_calls[file.handle]
        cdef bint is_in_doubt = self.is_in_doubt(file)
        if not (is_in_doubt and IS_OPEN_MPI):  # which would never return, and so keeps the buffer
            try:
                run(self.theirs, file, call, argument)
            finally:
                del split_calls[file.handle]
        if is_in_doubt:
            raise passed_end(self.name)

    cdef in_fragments(self, file, dict call, stream):
        """A blocking call at an offset, or at this rank's own file pointer.

        Ranks that cannot agree on a number of collective calls must each make one. So all fragments
        but the last then go by independent calls, unless MPI had better see the whole message.
        """
        comm = file._comm if self.is_collective and file else None
        cdef Argument argument
        cdef list fragments
        cdef bint is_cut
        try:
            argument = self.argument(file, call, stream)
            fragments = WHOLE if argument is None else fragments_of(file, argument)
            is_cut = self.is_collective and len(fragments) > 1
            if is_cut and (message := as_derived(file, argument)):
                argument, fragments, is_cut, call["buf"] = None, WHOLE, False, message
        except Exception:
            if comm is not None:
                allreduce_max(comm, REFUSED)
            raise
        if argument is None and comm is None:
            return self.theirs(file, **call)
        cdef list methods = [self.theirs] * len(fragments)
        cdef int64_t owed = self.is_collective  # the number of collective calls
        if comm is not None:
            if (owed := allreduce_max(comm, len(fragments))) == REFUSED:
                raise ValueError(
                    f"{self.name} has not begun, since another rank's message was refused"
                )
        elif is_cut:
            if view_of(file).is_interleaved and argument.packer.region._first.device:
                return self.in_one_call(file, call, argument)
            methods[:-1] = [getattr(MPI.File, self.name.removesuffix("_all"))] * (len(methods) - 1)

        status, offset = call.get("status"), call.get("offset")
        cdef int64_t start = 0, nbytes, total = 0
        cdef Py_ssize_t i
        try:
            for i in range(len(fragments)):
                each, (start, nbytes, etypes) = methods[i], fragments[i]
                owed -= each is self.theirs
                if etypes and offset is not None:
                    call["offset"] = int(offset) + etypes
                run(each, file, call, argument and self.packed(argument, start, nbytes))
                total += 0 if status is None else status.Get_elements(BYTE)
        except REFUSALS:
            if comm is None and start == 0:
                owed = 0  # it is a refusal, which is local
            else:
                owed += each is self.theirs  # this one has not reached MPI
            raise
        finally:
            for _ in range(owed if self.is_collective else 0):  # the others would wait for this one
                self.theirs(file, **call | {"buf": [bytearray(), BYTE], "status": None})
        if status is not None and len(fragments) > 1:
            status.Set_elements(BYTE, total)


cdef run(theirs, file, dict call, Argument argument):
    """A blocking call, and then the unpack. No signal handler can run between the two."""
    if argument is not None:
        call["buf"] = argument.spec()
    theirs(file, **call)
    if argument is not None:
        argument.deliver(argument.arrived)


def complete_request(nbytes):
    request = MPI.Grequest.Start(lambda status: status.Set_elements(BYTE, nbytes))
    request.Complete()
    return request


cdef list as_derived(file, Argument argument):
    """A host view of long runs as a message for mpi4py, where a collective call gains by that.

    If ranks interleave in the file, MPI can then join their pieces into large writes. If they do
    not, MPICH takes two thirds of the time of our fragments, and Open MPI half as much again.
    """
    view, region = view_of(file), argument.region
    if (IS_OPEN_MPI and not view.is_interleaved) or not view.is_native:
        return None
    if region._first.device or region._parts or argument.nbytes < region.size:
        return None
    for datatype in as_vectors(region._layout, unit_of("BYTE"), SHORTEST_RUN):
        region._first.check()
        return [host_bytes(region._first, region._layout.reach.high), 1, datatype]


cdef list fragments_of(file, Argument argument):
    """Where each begins among the packed bytes, its size, and where it begins in etypes."""
    if argument.nbytes <= FRAGMENT_BYTES or not argument.needs_staging or file.Get_atomicity():
        return [(0, argument.nbytes, 0)]
    etype_size = view_of(file).etype_size or 1
    grain = math.lcm(unit_of(argument.packer.region._element).size, etype_size)
    length = max(1, FRAGMENT_BYTES // grain) * grain
    return [(start, length, start // etype_size) for start in range(0, argument.nbytes, length)]


cdef int64_t allreduce_max(comm, int64_t number) except -1:
    comm.Allreduce(MPI.IN_PLACE, most := array("q", [number]), MPI.MAX)
    return most[0]
