"""mpi4py's windows, taking any message.

Device memory is always staged, since most CUDA-aware libraries exclude one-sided calls. A staged
result is unpacked by the wrapped window's next synchronization. If the plain window may make that
instead, a host message goes as a derived type, which is slower but needs nothing more.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from convertor.messages.parsing cimport buffer_of
from convertor.messages.region cimport Region

from ..core.argument cimport RECEIVE, SEND, Argument, Options, argument_of, deliver_all
from ..core.elements cimport check_computable, check_match
from ..core.forms cimport REDUCTION
from ..core.keeping cimport keeping
from ..core.own cimport is_mpi4pys
from ..core.reductions cimport LOCATING, to_reduce
from ..core.targets cimport Target, is_plain, target_of
from ..core.traits cimport with_sound_types
from ..core.transfer cimport new_transfer
from ..node.pending cimport progress

import threading
from functools import wraps
from weakref import WeakValueDictionary

from mpi4py import MPI
from mpi4py.MPI import Win

from datatypes.layout import run_divisor

from ..core.collective import Completes
from ..core.described import described
from ..core.request import Request
from ..node.keyvals import keyval
from .wrapping import Wrapped

cnp.import_array()

# The calls that open an epoch, and those that close one.
OPENING = ["Fence", "Lock", "Lock_all", "Start"]
CLOSING = ["Complete", "Unlock", "Unlock_all"]
# The calls after which MPI has finished with the buffers for one target, or for all.
FOR_ONE = ["Flush", "Flush_local", "Unlock"]
FOR_ALL = ["Complete", "Fence", "Flush_all", "Flush_local_all", "Free", "free", "Unlock_all"]

cdef object PROC_NULL = MPI.PROC_NULL, SUM = MPI.SUM, get_attr = Win.Get_attr
cdef object beginning = threading.Lock(), ALL = object(), key = None


class Window(Wrapped):
    """The type of every wrapped window, which is also an `MPI.Win`."""

    _epoch = None

    @staticmethod
    def _method(row, theirs, names):
        cdef Access ours = Access(row, theirs, names[1:])

        def access(self, *given, stream=None, **named):
            return ours.call(self, given, named, stream)

        return access

    @staticmethod
    def _others(base):
        for name in FOR_ONE + FOR_ALL + ["Lock", "Lock_all", "Start"]:
            yield name, synchronizing(getattr(base, name), name)


def note_plain(plain):
    """Remember a plain window that has been wrapped, since it can synchronize while it lives."""
    epoch_of(plain).plain[id(plain)] = plain


@cython.final
cdef class Access:
    """One method of mpi4py's, and the `uses` of its buffers, by name."""

    cdef object theirs
    cdef list names
    cdef dict uses
    cdef bint has_op, has_target, has_request

    def __init__(self, row, theirs, names):
        self.theirs, self.names = theirs, names
        self.uses = {name: <int>SEND for name in ("origin", "compare") if name in self.names}
        if row.recv is not None:
            self.uses["result" if "result" in self.names else "origin"] = <int>RECEIVE
        self.has_op, self.has_target = row.send == REDUCTION, "target" in self.names
        self.has_request = row.completes == Completes.AT_WAIT

    cdef call(self, win, tuple given, dict named, stream):
        cdef dict call = named.copy()
        for i in range(min(len(given), len(self.names))):
            call[self.names[i]] = given[i]
        rank = call.get("target_rank")
        if rank is None or len(call) < len(given) + len(named):
            return self.theirs(win, *given, **named)  # which says what is wrong
        if rank == PROC_NULL:  # then mpi4py looks at no buffer, but would at a view
            call.pop("target", None)
            result = self.theirs(win, **call)
            return keeping(result) if self.has_request else result
        op = call.get("op", SUM) if self.has_op else None
        cdef Epoch epoch = epoch_of(win)
        rank = int(rank)
        if self.is_mpi4pys(win, call, op):
            return self.call_as_is(win, epoch, rank, call, given, named)

        cdef list arguments = self.prepare(win, epoch, rank, call, op, stream)
        request = self.theirs(win, **call)
        if not self.has_request:
            return epoch.add(rank, arguments)
        cdef Argument last = arguments[-1]
        if not (last.staged and last.use & RECEIVE):
            return keeping(request)
        ours = new_transfer(Request, request, None, last, False)
        epoch.requests.setdefault(rank, WeakValueDictionary())[id(ours)] = ours
        return ours

    cdef call_as_is(self, win, Epoch epoch, rank, dict call, tuple given, dict named):
        """A call whose messages are all mpi4py's own."""
        result = self.theirs(win, *given, **named)
        if self.has_request:
            return keeping(result)
        if epoch.is_wrapped(rank):  # or else nothing would ever let the buffers go
            for name in self.uses:
                message = call.get(name)
                epoch.keep(rank, buffer_of(message))

    cdef bint is_mpi4pys(self, win, dict call, op) except -1:
        """Whether mpi4py can take the call as it is, which is checked either way."""
        target = call.get("target")
        cdef bint is_own = is_plain(target) and with_sound_types(target) is target
        for name in self.uses:
            message = call.get(name)
            if op is not None:
                check_computable(message, op)
            if name != "origin":
                check_match(call.get("origin"), message, "the call's buffers", op is not None)
            is_own = is_own and is_mpi4pys(message, (<Options?>type(win)._options).order)
            is_own = is_own and with_sound_types(message) is message
        return is_own

    cdef list prepare(self, win, Epoch epoch, rank, dict call, op, stream):
        """Turn a call's messages and its target into ones for mpi4py."""
        cdef Options options = type(win)._options
        cdef bint reads_only = op is not None and op == MPI.NO_OP
        op = None if op is None or reads_only or op == MPI.REPLACE else op
        cdef Argument argument
        cdef Target target = None
        cdef list arguments = []
        cdef int64_t nbytes, spare
        cdef int use
        for name, use in self.uses.items():
            if reads_only and name == "origin" and "result" in self.uses:
                continue
            argument = argument_of(call.get(name), options.order, use, None, stream)
            if target is None:
                target = target_of(win, call.get("target"), call[name], argument, op)
                if target.items.is_split and op is not None and op != SUM:
                    raise TypeError(
                        "this MPI can only add to complex numbers whose distances are no multiple "
                        "of their size"
                    )
            # As in a receive, the side that is written may have room to spare.
            nbytes = target.count * target.items.size
            spare = argument.nbytes - nbytes if use == RECEIVE else nbytes - argument.nbytes
            if spare < 0 or (spare and (op is not None or target.is_view)):
                raise ValueError(f"{name} has {argument.nbytes} bytes, but the target has {nbytes}")
            nbytes = min(nbytes, argument.nbytes)
            if op is None:
                argument.narrow(0, nbytes)
                argument.place(options, False)
            else:
                argument = to_reduce(call[name], options, False, use, stream, 1, op, False)
            if op is None or op not in LOCATING:
                argument.count = nbytes // target.items.packed_size
                argument.datatype = target.items.packed
            if argument.staged and argument.nbytes and not self.has_request:
                epoch.choose_way(rank, argument, name, op)
            argument.pack()
            argument.arrived = argument.nbytes if use == RECEIVE else 0
            call[name] = argument.spec()
            arguments.append(argument)
        if reads_only and "result" in self.uses:  # MPI ignores the origin, but mpi4py wants one
            call["origin"] = call["result"]
        if self.has_target:
            call["target"] = target.displacement, target.count, target.items.datatype
        return arguments


@cython.final
cdef class Epoch:
    """What a window's calls have left for its next synchronization, by target."""

    cdef dict arguments  # that are staged
    cdef dict buffers  # that MPI uses where they are, by their identity
    cdef dict requests  # that have results
    cdef set opened  # the targets, or ALL, whose epoch a wrapped window has opened
    cdef object plain  # the plain windows that have been wrapped, while they live

    def __init__(self):
        self.arguments, self.buffers, self.requests = {}, {}, {}
        self.opened, self.plain = set(), WeakValueDictionary()

    cdef bint is_wrapped(self, rank) except -1:
        return ALL in self.opened or rank in self.opened

    cdef choose_way(self, rank, Argument argument, name, op):
        """Leave an argument staged if we will see its call complete, or else describe its message."""
        cdef Region region = argument.packer.region
        cdef bint is_result = argument.use & RECEIVE, is_wrapped = self.is_wrapped(rank)
        if is_wrapped and not (is_result and len(self.plain)):
            return
        if region._first.device is None and type(argument) is Argument:
            layout = region._program.layout
            is_typed = argument.unit.is_basic and layout.compiled(run_divisor) % argument.unit.size == 0
            if is_typed or op is None:
                element = region._element if is_typed else "BYTE"
                stop = argument.skip + argument.nbytes
                argument.datatype = layout.compiled(described, element, argument.skip, stop)
                argument.buffer, argument.count, argument.staged = region._first, 1, False
                return
        if is_result and not is_wrapped:
            raise BufferError(
                f"{name} is unpacked when the wrapped window ends the epoch, but a plain one has "
                "opened it; call Fence, Lock or Start on the wrapped window, or use a request"
            )

    @cython.critical_section
    cdef add(self, rank, list arguments):
        cdef Argument argument
        for argument in arguments:
            if argument.staged:
                (<list>self.arguments.setdefault(rank, [])).append(argument)
            elif self.is_wrapped(rank) or not argument.packer.region._program.contiguous:
                self.keep(rank, argument.buffer.owner)

    cdef keep(self, rank, buffer):
        """Views of one array are kept once, so that a loop does not add to them."""
        if cnp.PyArray_Check(buffer) and cnp.PyArray_BASE(buffer):
            buffer = <object>cnp.PyArray_BASE(buffer)
        (<dict>self.buffers.setdefault(rank, {}))[id(buffer)] = buffer

    cdef complete(self, rank, theirs, win, tuple given, dict named):
        """Make a call of mpi4py's that completes those for a target or for ALL, and unpack."""
        cdef list requests = [], taken = []
        if self.arguments or self.requests:
            ranks = {*self.arguments, *self.requests} if rank is ALL else [rank]
            requests, taken = self.requests_for(ranks), self.take(ranks)
        buffers = self.take_buffers(rank)
        try:
            theirs(win, *given, **named)
        except BaseException:
            for target, arguments in taken:
                self.add(target, arguments)
            for target, kept in buffers.items():
                self.buffers.setdefault(target, {}).update(kept)
            raise
        if taken:
            deliver_all([each for _, arguments in taken for each in arguments])
        for request in requests:
            while not request.Get_status():
                pass
        progress(True)

    @cython.critical_section
    cdef dict take_buffers(self, rank):
        if rank is ALL:
            taken, self.buffers = self.buffers, {}
            return taken
        return {rank: self.buffers.pop(rank)} if rank in self.buffers else {}

    cdef list requests_for(self, ranks):
        found = [self.requests[rank] for rank in ranks if rank in self.requests]
        return [request for each in found for request in each.values()]

    @cython.critical_section
    cdef list take(self, ranks):
        """Remove the arguments for some targets, and return them with their ranks."""
        return [(rank, self.arguments.pop(rank)) for rank in ranks if rank in self.arguments]


cdef Epoch epoch_of(win):
    """It is an attribute of MPI's, so all wrappers of a window share it, and it ends with that."""
    global key
    if (epoch := getattr(win, "_epoch", None)) is not None:
        return epoch
    if key is None:
        key = keyval(Win)
    if (epoch := get_attr(win, key)) is None:
        with beginning:
            if (epoch := get_attr(win, key)) is None:
                win.Set_attr(key, epoch := Epoch())
    if isinstance(win, Window):
        win._epoch = epoch  # asking MPI takes as long as a small call
    return epoch


def synchronizing(theirs, name):
    """Our method for one that opens an epoch, or after which earlier calls are complete."""
    cdef bint for_one = name in FOR_ONE or name == "Lock", completes = name in FOR_ONE + FOR_ALL
    cdef bint opens = name in OPENING, closes = name in CLOSING

    def synchronize(self, *given, **named):
        if not self:
            return theirs(self, *given, **named)
        cdef Epoch epoch = epoch_of(self)
        rank = int(given[0] if given else named.get("rank", -1)) if for_one else ALL
        if completes:
            epoch.complete(rank, theirs, self, given, named)
        else:
            theirs(self, *given, **named)
        if opens:
            epoch.opened.add(rank)
        elif closes:
            epoch.opened.discard(rank)

    return wraps(theirs)(synchronize)
