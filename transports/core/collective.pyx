"""A collective on any messages: pack, call MPI's own, unpack.

Each rank decides for itself, so ranks may differ in contiguity and in memory.
"""

cimport cython
from cpython.object cimport PyObject

from .argument cimport RECEIVE, SEND, Argument, Options
from .forms cimport BLOCK, REDUCTION, REDUCTION_BLOCK, V, W, Form, in_form
from .own cimport is_mpi4pys
from .transfer cimport INACTIVE, Transfer, followed, keeping, new_transfer, progress

from mpi4py import MPI
from mpi4py.MPI import PROC_NULL, ROOT, Intercomm

from .blocks import w_items
from .request import Prequest, Request

cdef object IN_PLACE = MPI.IN_PLACE, SUM = MPI.SUM, ABSENT = object()

cdef extern from "Python.h":
    object PyObject_VectorcallDict(callable, PyObject **arguments, size_t count, PyObject *keywords)


cdef enum:
    MOST_ARGUMENTS = 6


cdef struct Call:  # the arguments of mpi4py's method, with the communicator first
    PyObject *arguments[MOST_ARGUMENTS]
    Py_ssize_t count
    PyObject *keywords


cpdef enum Completes:
    ON_RETURN
    AT_WAIT
    AFTER_EACH_START


def method(row, theirs, list parameters):
    """The method for a row of the `Method` table, from mpi4py's and the names of its parameters."""
    cdef Collective ours = Collective(row, theirs, parameters)

    # With *arguments, Python would build a tuple and a bound method for every call.
    def collective(
        comm, a=ABSENT, b=ABSENT, c=ABSENT, d=ABSENT, e=ABSENT, /, *, stream=None, **keywords
    ):
        cdef Call given = Call(
            [<PyObject *>comm, <PyObject *>a, <PyObject *>b, <PyObject *>c, <PyObject *>d,
             <PyObject *>e], 1, <PyObject *>keywords,
        )
        while given.count < MOST_ARGUMENTS and given.arguments[given.count] != <PyObject *>ABSENT:
            given.count += 1
        return ours.call(comm, &given, stream)

    return collective


@cython.final
cdef class Collective:
    """One method of mpi4py's, and what its row says of it."""

    cdef object theirs
    cdef Form send, recv
    cdef Completes completes
    cdef bint rooted, one_buffer, neighbours, skips
    cdef Py_ssize_t root_at, op_at  # among the parameters

    def __init__(self, row, theirs, list parameters):
        self.theirs, self.send, self.recv = theirs, row.send, row.recv
        self.completes, self.rooted = row.completes, row.rooted
        self.root_at = parameters.index("root") if self.rooted else -1
        self.op_at = parameters.index("op") if self.recv == REDUCTION else -1
        self.one_buffer, self.neighbours = "buf" in parameters, "eighbor" in row.name
        # MPI may leave bytes as they are: after a short block, or on the first rank of an Exscan.
        self.skips = self.recv == V or "xscan" in row.name

    cdef call(self, comm, Call *call, stream):
        cdef Options options = type(comm)._options
        sendbuf = given(call, 1, "buf" if self.one_buffer else "sendbuf")
        recvbuf = sendbuf if self.one_buffer else given(call, 2, "recvbuf")
        cdef bint own_send = is_mpi4pys(sendbuf, options.order)
        cdef bint own_recv = own_send if self.one_buffer else is_mpi4pys(recvbuf, options.order)
        if own_send and own_recv:
            result = self.call_theirs(call)
            progress(self.completes == ON_RETURN)
            return followed(result)

        root = op = None
        if self.rooted:
            root = given(call, self.root_at, "root", 0)
        cdef bint reduces = self.recv == REDUCTION, sends = True, receives = True
        if reduces:
            op = given(call, self.op_at, "op", SUM)
        if self.rooted:
            sends, receives = self.roles(comm, root)
        cdef bint packs = sends and not own_send, unpacks = receives and not own_recv
        if reduces:  # mpi4py wants one type for its two sides
            packs, unpacks = sends and (packs or unpacks), receives and (packs or unpacks)

        cdef bint in_place = sends and not self.one_buffer and is_in_place(sendbuf)
        cdef Argument send = None, recv = None
        if unpacks and not is_in_place(recvbuf):
            recv = self.incoming(comm, options, recvbuf, in_place, stream, op)
            recvbuf = recv.spec()
            sendbuf = IN_PLACE if in_place else sendbuf  # a list's count and type would not match
        if packs and not in_place:
            peers = self.peers(comm, self.send, 1)
            send = in_form(self.send, options, sendbuf, SEND, stream, peers, op)
            sendbuf = send.spec()
        if send is not None and self.completes != AFTER_EACH_START:
            send.pack()
        if recv is not None and self.completes != AFTER_EACH_START:
            recv.pack()

        if self.one_buffer:
            replace(call, 1, "buf", sendbuf if sends else recvbuf)
        else:
            replace(call, 1, "sendbuf", sendbuf)
            replace(call, 2, "recvbuf", recvbuf)
        return self.completed(self.call_theirs(call), send, recv)

    cdef call_theirs(self, Call *call):
        return PyObject_VectorcallDict(self.theirs, call.arguments, call.count, call.keywords)

    cdef (bint, bint) roles(self, comm, root) except *:
        """Whether MPI looks at the send side and at the receive side of this rank."""
        cdef bint inter = isinstance(comm, Intercomm)
        cdef bint is_root = root == (ROOT if inter else comm.Get_rank())
        cdef bint is_member = not (inter and (is_root or root == PROC_NULL))
        if self.one_buffer:
            return is_root, is_member and not is_root
        cdef bint scatters = self.send == BLOCK or self.send == V
        return (is_root, is_member) if scatters else (is_member, is_root)

    cdef Py_ssize_t peers(self, comm, Form form, int side) except -1:
        """The number of blocks in a form, on the receive side 0 or the send side 1."""
        if form == REDUCTION_BLOCK:
            return comm.Get_size()
        if form != BLOCK and form != V and form != W:
            return 1
        if self.neighbours:
            return comm.degrees[side]
        return comm.Get_remote_size() if isinstance(comm, Intercomm) else comm.Get_size()

    cdef Argument incoming(self, comm, Options options, message, bint in_place, stream, op):
        cdef Form form = REDUCTION_BLOCK if in_place and self.send == REDUCTION_BLOCK else self.recv
        # What MPI reads or may skip is packed first, so that the unpack does not change it.
        cdef bint filled = in_place or self.skips
        if self.neighbours and PROC_NULL in (sources := comm.inedges):
            filled = form != W
            if form == W:  # whose blocks may overlap where nothing comes
                buffer, counts, displacements, types = w_items(message)
                missing = {i for i, source in enumerate(sources) if source == PROC_NULL}
                counts = [0 if i in missing else count for i, count in enumerate(counts)]
                message = buffer, counts, displacements, types
        cdef int use = RECEIVE | SEND if filled else RECEIVE
        return in_form(form, options, message, use, stream, self.peers(comm, form, 0), op)

    cdef completed(self, result, Argument send, Argument recv):
        cdef Transfer transfer
        if self.completes == ON_RETURN:
            if recv is not None:
                recv.deliver(recv.nbytes)
            return progress(True)
        if send is None and recv is None:
            return followed(result)
        if self.completes == AFTER_EACH_START:
            transfer = new_transfer(Prequest, result, send, recv, False)
            transfer.state, transfer.persistent = INACTIVE, True
            return transfer
        if (send is not None and send.staged) or (recv is not None and recv.staged):
            return new_transfer(Request, result, send, recv, False)
        return keeping(result)


cdef inline given(Call *call, Py_ssize_t place, name, default=None):
    if place < call.count:
        return <object>call.arguments[place]
    return (<dict>call.keywords).get(name, default) if <dict>call.keywords else default


cdef inline replace(Call *call, Py_ssize_t place, name, value):
    """Change an argument to a value that the caller keeps alive."""
    if place < call.count:
        call.arguments[place] = <PyObject *>value
    elif name in <dict>call.keywords:
        (<dict>call.keywords)[name] = value


cdef bint is_in_place(message) except -1:
    if isinstance(message, (list, tuple)):  # as C codes write it, with a count and a type
        return len(message) > 0 and message[0] is IN_PLACE
    return message is None or message is IN_PLACE  # mpi4py takes either
