"""mpi4py's windows, taking any message.

Device memory is always staged, since most CUDA-aware libraries exclude one-sided calls.
"""

cimport cython
from libc.stdint cimport int64_t

from ..core.argument cimport RECEIVE, SEND, Argument, Options, argument_of, deliver_all
from ..core.elements cimport check_computable, check_match
from ..core.forms cimport LOCATING, REDUCTION, to_reduce
from ..core.own cimport is_mpi4pys
from ..core.targets cimport Target, is_plain, target_of
from ..core.transfer cimport keeping, new_transfer
from ..node.pending cimport progress

import threading
from functools import wraps
from weakref import WeakValueDictionary

from mpi4py import MPI
from mpi4py.MPI import Win

from ..core.collective import Completes
from ..core.request import Request
from ..node.keyvals import keyval
from .wrapping import Wrapped

# The calls after which MPI has finished with the buffers for one target, or for all.
FOR_ONE = ["Flush", "Flush_local", "Unlock"]
FOR_ALL = ["Complete", "Fence", "Flush_all", "Flush_local_all", "Free", "free", "Unlock_all"]

cdef object PROC_NULL = MPI.PROC_NULL, SUM = MPI.SUM, get_attr = Win.Get_attr
cdef object beginning = threading.Lock()


class Window(Wrapped):
    """The type of every wrapped window, which is also an `MPI.Win`."""

    @staticmethod
    def _method(row, theirs, names):
        cdef Access ours = Access(row, theirs, names[1:])

        def access(self, *given, stream=None, **named):
            return ours.call(self, given, named, stream)

        return access

    @staticmethod
    def _others(base):
        for name in FOR_ONE + FOR_ALL:
            yield name, synchronizing(getattr(base, name), name in FOR_ONE)


@cython.final
cdef class Access:
    """One method of mpi4py's, and the `uses` of its buffers, by name."""

    cdef object theirs
    cdef list names
    cdef dict uses
    cdef bint has_op, has_target, has_request

    def __init__(self, row, theirs, names):
        self.theirs, self.names = theirs, names
        self.uses = {name: SEND for name in ("origin", "compare") if name in self.names}
        if row.recv is not None:
            self.uses["result" if "result" in self.names else "origin"] = RECEIVE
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
            return self.theirs(win, **call)
        op = call.get("op", SUM) if self.has_op else None
        if self.is_mpi4pys(win, call, op):
            return self.theirs(win, *given, **named)

        cdef list arguments = self.prepare(win, call, op, stream)
        cdef Epoch epoch = epoch_of(win)
        request = self.theirs(win, **call)
        if not self.has_request:
            return epoch.add(int(rank), arguments)
        cdef Argument last = arguments[-1]
        if not (last.staged and last.use & RECEIVE):
            return keeping(request)
        ours = new_transfer(Request, request, None, last, False)
        epoch.requests.setdefault(int(rank), WeakValueDictionary())[id(ours)] = ours
        return ours

    cdef bint is_mpi4pys(self, win, dict call, op) except -1:
        """Whether mpi4py can take the call as it is, which is checked either way."""
        cdef bint is_own = is_plain(call.get("target"))
        for name in self.uses:
            message = call.get(name)
            if op is not None:
                check_computable(message, op)
            if name != "origin":
                check_match(call.get("origin"), message, "the call's buffers")
            is_own = is_own and is_mpi4pys(message, (<Options?>type(win)._options).order)
        return is_own

    cdef list prepare(self, win, dict call, op, stream):
        """Turn a call's messages and its target into ones for mpi4py."""
        cdef Options options = type(win)._options
        cdef bint reads_only = op is not None and op == MPI.NO_OP
        op = None if op is None or reads_only or op == MPI.REPLACE else op
        cdef Argument argument
        cdef Target target = None
        cdef list arguments = []
        cdef int64_t nbytes, spare
        for name, use in self.uses.items():
            if reads_only and name == "origin" and "result" in self.uses:
                continue
            argument = argument_of(call.get(name), options.order, use, None, stream)
            if target is None:
                target = target_of(win, call.get("target"), call[name], argument, op)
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
                argument = to_reduce(call[name], options, False, use, stream, 1, op)
            if op is None or op not in LOCATING:
                argument.count = nbytes // target.items.packed_size
                argument.datatype = target.items.packed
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
    """By target, the arguments that MPI may still use, and the requests that have results."""

    cdef dict arguments, requests

    def __init__(self):
        self.arguments, self.requests = {}, {}

    @cython.critical_section
    cdef add(self, rank, list arguments):
        (<list>self.arguments.setdefault(rank, [])).extend(arguments)

    cdef ranks(self):
        return {*self.arguments, *self.requests}

    cdef list requests_for(self, ranks):
        found = [self.requests[rank] for rank in ranks if rank in self.requests]
        return [request for each in found for request in each.values()]

    @cython.critical_section
    cdef list take(self, ranks):
        """Remove the arguments for some targets, and return them with their ranks."""
        return [(rank, self.arguments.pop(rank)) for rank in ranks if rank in self.arguments]


cdef Epoch epoch_of(win):
    """It is an attribute of MPI's, so all wrappers of a window share it, and it ends with that."""
    if (epoch := get_attr(win, keyval(Win))) is None:
        with beginning:
            if (epoch := get_attr(win, keyval(Win))) is None:
                win.Set_attr(keyval(Win), epoch := Epoch())
    return epoch


def synchronizing(theirs, bint for_one):
    """Our method for one of mpi4py's after which the results of earlier calls are in place."""

    def synchronize(self, *given, **named):
        cdef Epoch epoch = get_attr(self, keyval(Win)) if self else None
        if epoch is None:
            theirs(self, *given, **named)
            return progress(True)
        ranks = [int(each) for each in (*given, *named.values())] if for_one else epoch.ranks()
        cdef list requests = epoch.requests_for(ranks), taken = epoch.take(ranks)
        try:
            theirs(self, *given, **named)
        except BaseException:
            for rank, arguments in taken:
                epoch.add(rank, arguments)
            raise
        deliver_all([each for _, arguments in taken for each in arguments])
        for request in requests:
            while not request.Get_status():
                pass
        progress(True)

    return wraps(theirs)(synchronize)
