"""Sends and receives of any message.

Each send is one ordinary MPI message, posted before the call returns, so order is MPI's, and no
request needs us in order to make progress.
"""

from libc.stdint cimport int64_t

from ..core.argument cimport RECEIVE, SEND, Argument, Options
from ..core.forms cimport BLOCK, in_equal_blocks, ordinary, single, staged_send
from ..core.handles cimport bytes_in, is_inter, new_status, ranks_in, wait
from ..core.keeping cimport keeping, kept_request
from ..core.overlap cimport overwrites
from ..core.own cimport is_mpi4pys
from ..core.routines cimport IRECV, ISEND, Routine, recv, sendrecv
from ..core.traits cimport with_sound_types
from ..core.transfer cimport INACTIVE, Transfer, new_transfer
from ..core.truncation cimport (
    fitting, overruns, receive_matched, receive_object, replaced_in_place, sendable, shielded
)
from ..node.pending cimport progress

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, INFO_NULL, Comm

from datatypes.arguments import positive

from ..core.request import Prequest, Request

cdef object PROC_NULL = MPI.PROC_NULL, Status = MPI.Status


cdef Argument argument_for(comm, message, peer, int use, op, stream):
    """The argument of a send or a receive, or None if mpi4py can take the message as it is."""
    cdef Options options = comm._options
    if peer == PROC_NULL or (op is None and is_mpi4pys(message, options.order)):
        return None  # with PROC_NULL, mpi4py does not look at it
    return single(options, message, use, op, stream, comm, peer)


cdef Argument sent_beside(comm, sendbuf, dest, recvbuf, source, Argument incoming, stream):
    """`argument_for` a send whose call also receives. It is staged if that could overwrite it."""
    cdef Argument outgoing = argument_for(comm, sendbuf, dest, SEND, None, stream)
    if dest == PROC_NULL or source == PROC_NULL:
        return outgoing
    if not overwrites(comm._options, sendbuf, outgoing, recvbuf, incoming):
        return outgoing
    return staged_send(comm._options, sendbuf, stream)


cdef inline spec(Argument argument, message):
    """What mpi4py is given for a message, which has an argument or else is mpi4py's own."""
    return with_sound_types(message) if argument is None else argument.spec()


cdef inline packed(Argument argument, message):
    """`spec`, once MPI may use the message."""
    if argument is not None:
        argument.pack()
    return spec(argument, message)


cdef inline to_send(comm, Argument argument, message, dest):
    """`packed` for a send."""
    return sendable(comm, packed(argument, message), argument, dest)


cdef inline to_receive(Argument argument, message, source, int64_t *room=NULL):
    """`packed` for a receive. See `shielded` for `room`."""
    return message if source == PROC_NULL else shielded(packed(argument, message), argument, room)


cdef received(Argument argument, status):
    if argument is not None and argument.staged:
        argument.deliver(bytes_in(status))
    progress(True)


cdef inline bint must_unpack(Argument argument) noexcept:
    """Whether a receive needs a request of ours. That must not depend on a view's size."""
    return argument is not None and (
        argument.staged or not argument.packer.region._program.contiguous
    )


cdef inline unpacking(request, Argument argument):
    """Our request for mpi4py's, which unpacks as many bytes as its status says."""
    return new_transfer(Request, request, None, argument, True)


cdef started(request):
    """What a call returns for mpi4py's request, if that has nothing to unpack."""
    request = keeping(request)
    progress(False)  # a program may drop all its requests, and never wait
    return request


cdef persistent(request, Argument send, Argument recv, partitions=0):
    if send is None and recv is None:
        return keeping(request)
    cdef Transfer transfer = new_transfer(Prequest, request, send, recv, not partitions)
    transfer.state, transfer.persistent, transfer.partitions = INACTIVE, True, partitions
    return transfer


def blocking_send(send):
    """Our method for `Send` or another mode."""
    cdef bint synchronous = send.__name__ == "Ssend"
    cdef Routine routine = Routine(send)

    def Send(self, buf, dest, tag=0, *, stream=None):
        cdef Argument argument = argument_for(self, buf, dest, SEND, None, stream)
        routine.send(self, to_send(self, argument, buf, dest), dest, tag)
        progress(synchronous)

    return Send


def immediate_send(send):
    """Our method for `Isend` or another mode."""
    cdef Routine routine = Routine(send)

    def Isend(self, buf, dest, tag=0, *, stream=None):
        cdef Argument argument = argument_for(self, buf, dest, SEND, None, stream)
        progress(False)
        request = kept_request(routine, self, to_send(self, argument, buf, dest), dest, tag)
        if argument is not None and argument.staged:
            argument.packer = None  # the message need not outlive its copy
        return request

    return Isend


def persistent_send(init):
    """Our method for `Send_init` or another mode."""

    def Send_init(self, buf, dest, tag=0, *, stream=None):
        cdef Argument argument = argument_for(self, buf, dest, SEND, None, stream)
        request = init(self, sendable(self, spec(argument, buf), argument, dest), dest, tag)
        return persistent(request, argument, None)

    return Send_init


cdef object MpiRequest = MPI.Request, iprobe = Comm.Iprobe


def Recv(self, buf, source=ANY_SOURCE, tag=ANY_TAG, status=None, *, op=None, stream=None):
    """Receive into any message. With `op`, combine with what it holds."""
    cdef Argument argument = argument_for(self, buf, source, RECEIVE, op, stream)
    status = new_status() if status is None and argument is not None else status
    cdef int64_t room = -1
    buf = to_receive(argument, buf, source, &room)
    if room < 0:
        recv(self, buf, source, tag, status)
    else:
        receive_matched(self, buf, room, source, tag, status)
    received(argument, status)


def Irecv(self, buf, source=ANY_SOURCE, tag=ANY_TAG, *, op=None, stream=None):
    """Start to receive into any message."""
    cdef Argument argument = argument_for(self, buf, source, RECEIVE, op, stream)
    buf = to_receive(argument, buf, source)
    if must_unpack(argument):
        return unpacking(IRECV.post(MpiRequest, self, buf, source, tag), argument)
    progress(False)
    return kept_request(IRECV, self, buf, source, tag)


def Recv_init(self, buf, source=ANY_SOURCE, tag=ANY_TAG, *, op=None, stream=None):
    """A persistent receive into any message."""
    cdef Argument argument = argument_for(self, buf, source, RECEIVE, op, stream)
    buf = buf if source == PROC_NULL else shielded(spec(argument, buf), argument)
    request = Comm.Recv_init(self, buf, source, tag)
    return persistent(request, None, argument)


def Sendrecv(
    self, sendbuf, dest, sendtag=0, recvbuf=None, source=ANY_SOURCE, recvtag=ANY_TAG, status=None,
    *, op=None, stream=None,
):
    """Send any message and receive another, which may overlap it."""
    cdef Argument incoming = argument_for(self, recvbuf, source, RECEIVE, op, stream)
    cdef Argument outgoing = sent_beside(self, sendbuf, dest, recvbuf, source, incoming, stream)
    sendbuf = to_send(self, outgoing, sendbuf, dest)
    exchange(self, sendbuf, dest, sendtag, incoming, recvbuf, source, recvtag, status)


cdef exchange(comm, sendbuf, dest, sendtag, Argument incoming, recvbuf, source, recvtag, status):
    """A blocking send and receive, once the send is what mpi4py is given."""
    cdef int64_t room = -1
    status = new_status() if status is None and incoming is not None else status
    recvbuf = to_receive(incoming, recvbuf, source, &room)
    if room < 0:
        sendrecv(comm, sendbuf, dest, sendtag, recvbuf, source, recvtag, status)
        return received(incoming, status)
    if not is_surely_valid(comm, source, recvtag, status):
        iprobe(comm, source, recvtag, status)  # which refuses it before the send has left
    request = ISEND.post(MpiRequest, comm, sendbuf, dest, sendtag)
    try:
        receive_matched(comm, recvbuf, room, source, recvtag, status)
    finally:
        wait(request, None)
    received(incoming, status)


cdef bint is_surely_valid(comm, source, tag, status) except -1:
    if not (type(source) is int and type(tag) is int and (status is None or type(status) is Status)):
        return False
    is_rank = source == ANY_SOURCE or (not is_inter(comm) and 0 <= source < ranks_in(comm))
    return is_rank and (tag == ANY_TAG or 0 <= tag <= 32767)  # the tags that every MPI has


def Sendrecv_replace(
    self, buf, dest, sendtag=0, source=ANY_SOURCE, recvtag=ANY_TAG, status=None,
    *, op=None, stream=None,
):
    """Send any message and receive into it."""
    cdef Options options = self._options
    if dest == source == PROC_NULL:
        return Comm.Sendrecv_replace(self, buf, dest, sendtag, source, recvtag, status)
    if op is None and is_mpi4pys(buf, options.order):
        if (own := replaced_in_place(with_sound_types(buf), None, True)) is not None:
            Comm.Sendrecv_replace(self, own, dest, sendtag, source, recvtag, status)
            return progress(True)
    # A copy of our own, since MPI would make one on the host.
    cdef Argument outgoing = staged_send(options, buf, stream)
    cdef Argument incoming = single(options, ordinary(buf), RECEIVE, op, stream)
    sendbuf = to_send(self, outgoing, None, dest)
    exchange(self, sendbuf, dest, sendtag, incoming, None, source, recvtag, status)


def Isendrecv(
    self, sendbuf, dest, sendtag=0, recvbuf=None, source=ANY_SOURCE, recvtag=ANY_TAG, *, stream=None
):
    """Start to send any message and to receive another."""
    cdef Argument incoming = argument_for(self, recvbuf, source, SEND | RECEIVE, None, stream)
    cdef Argument outgoing = sent_beside(self, sendbuf, dest, recvbuf, source, incoming, stream)
    sendbuf, recvbuf = to_send(self, outgoing, sendbuf, dest), to_receive(incoming, recvbuf, source)
    request = Comm.Isendrecv(self, sendbuf, dest, sendtag, recvbuf, source, recvtag)
    return exchanging(request, outgoing, incoming)


def Isendrecv_replace(
    self, buf, dest, sendtag=0, source=ANY_SOURCE, recvtag=ANY_TAG, *, stream=None
):
    """Start to send any message and to receive into it."""
    peer = PROC_NULL if dest == source == PROC_NULL else ANY_SOURCE
    cdef Argument argument = argument_for(self, buf, peer, SEND | RECEIVE, None, stream)
    if peer != PROC_NULL:
        buf = replaced_in_place(packed(argument, buf), argument, False)
    request = Comm.Isendrecv_replace(self, buf, dest, sendtag, source, recvtag)
    return exchanging(request, None, argument)


cdef exchanging(request, Argument outgoing, Argument incoming):
    """Some libraries leave such a request's status empty, so all of a receive is packed first."""
    if incoming is None:
        return started(request)
    return new_transfer(Request, request, outgoing, incoming, False)


def Psend_init(self, buf, partitions, dest, tag=0, info=INFO_NULL, *, stream=None):
    """A partitioned send of any message. `Pready` packs a partition."""
    cdef Argument argument = in_partitions(self._options, buf, partitions, dest, SEND, stream)
    request = Comm.Psend_init(self, spec(argument, buf), partitions, dest, tag, info)
    return persistent(request, argument, None, partitions)


def Precv_init(
    self, buf, partitions, source=ANY_SOURCE, tag=ANY_TAG, info=INFO_NULL, *, stream=None
):
    """A partitioned receive into any message. `Parrived` unpacks a partition."""
    cdef Argument argument = in_partitions(self._options, buf, partitions, source, RECEIVE, stream)
    request = Comm.Precv_init(self, spec(argument, buf), partitions, source, tag, info)
    return persistent(request, None, argument, partitions)


cdef Argument in_partitions(Options options, message, partitions, peer, int use, stream):
    partitions = positive("partitions", partitions)
    if peer == PROC_NULL or is_mpi4pys(message, options.order, BLOCK, partitions):
        return None
    return in_equal_blocks(message, options, True, use, stream, partitions)


def Mprobe(self, source=ANY_SOURCE, tag=ANY_TAG, status=None):
    """Wait for a message and match it, to be received into any message."""
    status = new_status() if status is None else status
    return matched(Comm.Mprobe(self, source, tag, status), status, self._options)


def Improbe(self, source=ANY_SOURCE, tag=ANY_TAG, status=None):
    """Match a message if one has come."""
    status = new_status() if status is None else status
    return matched(Comm.Improbe(self, source, tag, status), status, self._options)


cdef matched(message, status, Options options):
    if message is not None:
        message = Message(message)
        message._options, message._nbytes = options, bytes_in(status)
        progress(True)
    return message


class Message(MPI.Message):
    """A matched message."""

    def Recv(self, buf, status=None, *, op=None, stream=None):
        """Receive it into any message."""
        cdef Argument argument = matched_argument(self, buf, op, stream)
        status = new_status() if status is None and argument is not None else status
        MPI.Message.Recv(self, to_receive_matched(self, argument, buf), status)
        received(argument, status)

    def Irecv(self, buf, *, op=None, stream=None):
        """Start to receive it into any message."""
        cdef Argument argument = matched_argument(self, buf, op, stream)
        request = MPI.Message.Irecv(self, to_receive_matched(self, argument, buf))
        return unpacking(request, argument) if must_unpack(argument) else started(request)


cdef Argument matched_argument(message, buf, op, stream):
    peer = PROC_NULL if message == MPI.MESSAGE_NO_PROC else ANY_SOURCE
    return argument_for(message, buf, peer, RECEIVE, op, stream)


cdef to_receive_matched(message, Argument argument, buf):
    return fitting(packed(argument, buf), message._nbytes)


def object_receives(base):
    """Our methods for those of a class's that receive an object into a buffer, by name."""

    def irecv(self, buf=None, source=ANY_SOURCE, tag=ANY_TAG):
        if base.irecv is not Comm.irecv:  # a subclass has its own way
            return base.irecv(self, buf, source, tag)
        return receive_object(self, buf, source, tag)

    # Without a buffer, mpi4py matches the message first and allocates what it needs.
    def recv(self, buf=None, source=ANY_SOURCE, tag=ANY_TAG, status=None):
        return base.recv(self, None, source, tag, status)

    def sendrecv(
        self, sendobj, dest, sendtag=0, recvbuf=None, source=ANY_SOURCE, recvtag=ANY_TAG, status=None
    ):
        return base.sendrecv(self, sendobj, dest, sendtag, None, source, recvtag, status)

    return {"irecv": irecv, "recv": recv, "sendrecv": sendrecv} if overruns() else {}
