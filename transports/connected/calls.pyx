"""The sends and receives of a connected communicator."""

from convertor.messages.parsing cimport buffer_of, length

from ..core.argument cimport SEND, Argument, Options, argument_of
from ..core.forms cimport ordinary, placed, staged_send
from ..core.handles cimport wait
from ..core.keeping cimport kept_request
from ..core.overlap cimport is_derived, overwrites
from ..core.own cimport is_mpi4pys, span_of
from ..core.routines cimport ISEND, SEND_ROUTINE
from ..core.traits cimport with_sound_types
from ..core.transfer cimport ACTIVE, INACTIVE, Transfer, new_transfer
from ..core.truncation cimport sendable
from ..node.pending cimport linger, progress
from .channel cimport Channel, Matched, channel_of
from .receive cimport Receive, incoming, new_receive

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, Comm

from ..core.request import Prequest

cdef object PROC_NULL = MPI.PROC_NULL, MpiRequest = MPI.Request


cdef Argument outgoing(Channel channel, Options options, message, dest, stream):
    """The argument of a send, not yet placed; or None if mpi4py is to take the message as it is."""
    if dest == PROC_NULL:
        return None
    if is_mpi4pys(message, options.order):
        if not (channel.peers.is_forced or (length(message) > 0 and is_derived(message))):
            return None
        buffer = buffer_of(message)
        if span_of(buffer).nbytes < channel.peers.smallest:
            return None
    return argument_of(ordinary(message), options.order, SEND, None, stream)


cdef whole(Channel channel, Options options, Argument argument, message, dest):
    """What mpi4py is given for a message that takes no route, once MPI may use it."""
    if argument is None:
        return sendable(channel.comm, with_sound_types(message), None, dest)
    if argument.buffer is None:
        placed(options, argument, channel.comm, dest)
    argument.pack()
    return sendable(channel.comm, argument.spec(), argument, dest)


def Send(self, buf, dest, tag=0, *, stream=None):
    cdef Channel channel = channel_of(self)
    cdef Options options = self._options
    cdef Argument argument = outgoing(channel, options, buf, dest, stream)
    request = None if argument is None else channel.depart(argument, options, dest, tag, True)
    if request is None:
        SEND_ROUTINE.send(channel.comm, whole(channel, options, argument, buf, dest), dest, tag)
    else:
        wait(request, None)
        linger()
    progress(False)


def Isend(self, buf, dest, tag=0, *, stream=None):
    cdef Channel channel = channel_of(self)
    cdef Options options = self._options
    cdef Argument argument = outgoing(channel, options, buf, dest, stream)
    progress(False)
    if argument is None or (request := channel.depart(argument, options, dest, tag)) is None:
        message = whole(channel, options, argument, buf, dest)
        request = kept_request(ISEND, channel.comm, message, dest, tag)
        if argument is not None and argument.staged:
            argument.packer = None  # the message need not outlive its copy
    return request


cdef class Choosing(Transfer):
    """A persistent send that chooses its route at each start."""

    cdef Argument argument
    cdef Channel channel
    cdef Options options
    cdef object dest, tag

    cdef start(self):
        request = self.channel.depart(self.argument, self.options, self.dest, self.tag)
        if request is None:
            message = whole(self.channel, self.options, self.argument, None, self.dest)
            request = ISEND.post(MpiRequest, self.channel.comm, message, self.dest, self.tag)
        self._mpi, self.state = request, ACTIVE

    cdef end(self):
        Transfer.end(self)
        if not self.persistent:
            self.argument = self.channel = None


class PersistentSend(Choosing, Prequest):
    __slots__ = ()


def Send_init(self, buf, dest, tag=0, *, stream=None):
    cdef Channel channel = channel_of(self)
    cdef Options options = self._options
    channel.check(dest, tag, False)
    buf = b"" if dest == PROC_NULL else ordinary(buf)
    cdef Argument argument = argument_of(buf, options.order, SEND, None, stream)
    cdef Transfer transfer
    cdef Choosing choosing
    if argument.nbytes < channel.peers.smallest:  # so `Startall` can pack it with others
        message = sendable(self, placed(options, argument, self, dest).spec(), argument, dest)
        request = Comm.Send_init(channel.comm, message, dest, tag)
        transfer = new_transfer(Prequest, request, argument, None, True)
    else:
        transfer = choosing = PersistentSend()
        choosing.argument, choosing.channel, choosing.options = argument, channel, options
        choosing.dest, choosing.tag = dest, tag
        transfer.status, transfer.starts_itself = MPI.Status(), True
    transfer.state, transfer.persistent = INACTIVE, True
    return transfer


cdef Receive posted(Channel channel, Argument argument, source, tag, bint blocks=False):
    cdef Receive receive = new_receive(channel, argument, source, tag)
    if argument is not None:
        argument.pack()
    receive.post(blocks)
    return receive


def Recv(self, buf, source=ANY_SOURCE, tag=ANY_TAG, status=None, *, op=None, stream=None):
    """Receive into any message. With `op`, combine with what it holds."""
    cdef Argument argument = incoming(self, buf, source, op, stream)
    posted(channel_of(self), argument, source, tag, True).block(status)


def Irecv(self, buf, source=ANY_SOURCE, tag=ANY_TAG, *, op=None, stream=None):
    """Start to receive into any message."""
    return posted(channel_of(self), incoming(self, buf, source, op, stream), source, tag)


def Recv_init(self, buf, source=ANY_SOURCE, tag=ANY_TAG, *, op=None, stream=None):
    """A persistent receive into any message."""
    cdef Channel channel = channel_of(self)
    channel.check(source, tag, True)
    return new_receive(channel, incoming(self, buf, source, op, stream), source, tag, True)


cdef tuple exchanging(
    comm, sendbuf, dest, sendtag, recvbuf, source, recvtag, op, stream, bint blocks
):
    """The requests of a send and of a receive, which may overlap.

    The send comes first, so that it is packed before anything lands; and must be waited for first.
    """
    cdef Channel channel = channel_of(comm)
    cdef Options options = comm._options
    channel.check(source, recvtag, True)
    cdef Argument recv = incoming(comm, recvbuf, source, op, stream)
    cdef Argument sent = outgoing(channel, options, sendbuf, dest, stream)
    if recv is not None:
        recv.pack()
    if sent is None or (request := channel.depart(sent, options, dest, sendtag)) is None:
        if sent is not None and sent.buffer is None:
            placed(options, sent, comm, dest)
        if recv is not None and dest != PROC_NULL and overwrites(options, sendbuf, sent, None, recv):
            sent = staged_send(options, sendbuf, stream)
        message = whole(channel, options, sent, sendbuf, dest)
        request = ISEND.post(MpiRequest, channel.comm, message, dest, sendtag)
    cdef Receive receive = new_receive(channel, recv, source, recvtag)
    receive.post(blocks)
    return request, receive


def Sendrecv(
    self, sendbuf, dest, sendtag=0, recvbuf=None, source=ANY_SOURCE, recvtag=ANY_TAG, status=None,
    *, op=None, stream=None,
):
    """Send any message and receive another, which may overlap it."""
    request, receive = exchanging(
        self, sendbuf, dest, sendtag, recvbuf, source, recvtag, op, stream, True
    )
    wait(request, None)
    (<Receive>receive).block(status)
    linger()


def Isendrecv(
    self, sendbuf, dest, sendtag=0, recvbuf=None, source=ANY_SOURCE, recvtag=ANY_TAG, *, stream=None
):
    """Start to send any message and to receive another."""
    cdef Receive receive
    request, receive = exchanging(
        self, sendbuf, dest, sendtag, recvbuf, source, recvtag, None, stream, False
    )
    receive.after(request)
    return receive


def Sendrecv_replace(
    self, buf, dest, sendtag=0, source=ANY_SOURCE, recvtag=ANY_TAG, status=None,
    *, op=None, stream=None,
):
    """Send any message and receive into it."""
    Sendrecv(self, buf, dest, sendtag, buf, source, recvtag, status, op=op, stream=stream)


def Isendrecv_replace(
    self, buf, dest, sendtag=0, source=ANY_SOURCE, recvtag=ANY_TAG, *, stream=None
):
    """Start to send any message and to receive into it."""
    return Isendrecv(self, buf, dest, sendtag, buf, source, recvtag, stream=stream)


def receiving(message, buf, op, stream, bint blocks, status):
    """The receive of a `Message`."""
    cdef Matched matched = message._pending()
    cdef Argument argument = incoming(message._comm, buf, matched.source, op, stream)
    cdef Receive receive = new_receive(message._channel, argument, None, None)
    if argument is not None:
        argument.pack()
    receive.adopt(matched)
    message._matched = None
    return receive.block(status) if blocks else receive
