"""Sends and receives of any message.

Each send is one ordinary MPI message, posted before the call returns, so order is MPI's, and no
request needs us in order to make progress.
"""

from ..core.argument cimport RECEIVE, SEND, Argument, Options, argument_of
from ..core.forms cimport BLOCK, in_equal_blocks, single
from ..core.overlap cimport buffers_meet, bytes_meet
from ..core.own cimport is_mpi4pys
from ..core.transfer cimport INACTIVE, Transfer, followed, keeping, new_transfer
from ..node.pending cimport progress

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, INFO_NULL, Comm

from datatypes.arguments import positive

from ..core.request import Prequest, Request

cdef object BYTE = MPI.BYTE, PROC_NULL = MPI.PROC_NULL, Status = MPI.Status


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
    if not buffers_meet(sendbuf, outgoing, recvbuf, incoming):
        return outgoing
    cdef Options options = comm._options
    cdef Argument send = outgoing or single(options, sendbuf, SEND, None, stream)
    if not bytes_meet(send, incoming or single(options, recvbuf, RECEIVE, None, stream)):
        return outgoing
    return staged_send(options, sendbuf, stream)


cdef Argument staged_send(Options options, message, stream):
    cdef Argument argument = argument_of(message, options.order, SEND, None, stream)
    argument.place(options, True, True)
    return argument


cdef inline packed(Argument argument, message):
    """What mpi4py is given, once MPI may use it."""
    if argument is None:
        return message
    argument.pack()
    return argument.spec()


cdef received(Argument argument, status):
    if argument is not None and argument.staged:
        argument.deliver(status.Get_elements(BYTE))
    progress(True)


cdef receiving(request, Argument argument):
    """What a call returns for mpi4py's request of a receive."""
    if argument is None:
        return followed(request)
    if argument.staged or not argument.packer.region._program.contiguous:
        return new_transfer(Request, request, None, argument, True)
    return keeping(request)


cdef persistent(request, Argument send, Argument recv, partitions=0):
    if send is None and recv is None:
        return request
    cdef Transfer transfer = new_transfer(Prequest, request, send, recv, not partitions)
    transfer.state, transfer.persistent, transfer.partitions = INACTIVE, True, partitions
    return transfer


def blocking_send(send):
    """Our method for `Send` or another mode."""
    cdef bint synchronous = send.__name__ == "Ssend"

    def Send(self, buf, dest, tag=0, *, stream=None):
        cdef Argument argument = argument_for(self, buf, dest, SEND, None, stream)
        send(self, packed(argument, buf), dest, tag)
        progress(synchronous)

    return Send


def immediate_send(send):
    """Our method for `Isend` or another mode."""

    def Isend(self, buf, dest, tag=0, *, stream=None):
        cdef Argument argument = argument_for(self, buf, dest, SEND, None, stream)
        if argument is None:
            return followed(send(self, buf, dest, tag))
        progress(False)
        request = send(self, packed(argument, buf), dest, tag)
        if argument.staged:
            argument.packer = None  # the message need not outlive its copy
        return keeping(request)

    return Isend


def persistent_send(init):
    """Our method for `Send_init` or another mode."""

    def Send_init(self, buf, dest, tag=0, *, stream=None):
        cdef Argument argument = argument_for(self, buf, dest, SEND, None, stream)
        request = init(self, buf if argument is None else argument.spec(), dest, tag)
        return persistent(request, argument, None)

    return Send_init


cdef object recv = Comm.Recv, irecv = Comm.Irecv, sendrecv = Comm.Sendrecv


def Recv(self, buf, source=ANY_SOURCE, tag=ANY_TAG, status=None, *, op=None, stream=None):
    """Receive into any message. With `op`, combine with what it holds."""
    cdef Argument argument = argument_for(self, buf, source, RECEIVE, op, stream)
    status = Status() if status is None and argument is not None else status
    recv(self, packed(argument, buf), source, tag, status)
    received(argument, status)


def Irecv(self, buf, source=ANY_SOURCE, tag=ANY_TAG, *, op=None, stream=None):
    """Start to receive into any message."""
    cdef Argument argument = argument_for(self, buf, source, RECEIVE, op, stream)
    return receiving(irecv(self, packed(argument, buf), source, tag), argument)


def Recv_init(self, buf, source=ANY_SOURCE, tag=ANY_TAG, *, op=None, stream=None):
    """A persistent receive into any message."""
    cdef Argument argument = argument_for(self, buf, source, RECEIVE, op, stream)
    request = Comm.Recv_init(self, buf if argument is None else argument.spec(), source, tag)
    return persistent(request, None, argument)


def Sendrecv(
    self, sendbuf, dest, sendtag=0, recvbuf=None, source=ANY_SOURCE, recvtag=ANY_TAG, status=None,
    *, op=None, stream=None,
):
    """Send any message and receive another, which may overlap it."""
    cdef Argument incoming = argument_for(self, recvbuf, source, RECEIVE, op, stream)
    sendbuf = packed(sent_beside(self, sendbuf, dest, recvbuf, source, incoming, stream), sendbuf)
    status = Status() if status is None and incoming is not None else status
    sendrecv(self, sendbuf, dest, sendtag, packed(incoming, recvbuf), source, recvtag, status)
    received(incoming, status)


def Sendrecv_replace(
    self, buf, dest, sendtag=0, source=ANY_SOURCE, recvtag=ANY_TAG, status=None,
    *, op=None, stream=None,
):
    """Send any message and receive into it."""
    cdef Options options = self._options
    if dest == source == PROC_NULL or (op is None and is_mpi4pys(buf, options.order)):
        Comm.Sendrecv_replace(self, buf, dest, sendtag, source, recvtag, status)
        return progress(True)
    # A copy of our own, since MPI would make one on the host.
    cdef Argument outgoing = staged_send(options, buf, stream)
    cdef Argument incoming = single(options, buf, RECEIVE, op, stream)
    status = Status() if status is None else status
    sendbuf, recvbuf = packed(outgoing, None), packed(incoming, None)
    sendrecv(self, sendbuf, dest, sendtag, recvbuf, source, recvtag, status)
    received(incoming, status)


def Isendrecv(
    self, sendbuf, dest, sendtag=0, recvbuf=None, source=ANY_SOURCE, recvtag=ANY_TAG, *, stream=None
):
    """Start to send any message and to receive another."""
    cdef Argument incoming = argument_for(self, recvbuf, source, SEND | RECEIVE, None, stream)
    cdef Argument outgoing = sent_beside(self, sendbuf, dest, recvbuf, source, incoming, stream)
    sendbuf, recvbuf = packed(outgoing, sendbuf), packed(incoming, recvbuf)
    request = Comm.Isendrecv(self, sendbuf, dest, sendtag, recvbuf, source, recvtag)
    return exchanging(request, outgoing, incoming)


def Isendrecv_replace(
    self, buf, dest, sendtag=0, source=ANY_SOURCE, recvtag=ANY_TAG, *, stream=None
):
    """Start to send any message and to receive into it."""
    peer = PROC_NULL if dest == source == PROC_NULL else ANY_SOURCE
    cdef Argument argument = argument_for(self, buf, peer, SEND | RECEIVE, None, stream)
    request = Comm.Isendrecv_replace(self, packed(argument, buf), dest, sendtag, source, recvtag)
    return exchanging(request, None, argument)


cdef exchanging(request, Argument outgoing, Argument incoming):
    """Some libraries leave such a request's status empty, so all of a receive is packed first."""
    if outgoing is None and incoming is None:
        return followed(request)
    return new_transfer(Request, request, outgoing, incoming, False)


def Psend_init(self, buf, partitions, dest, tag=0, info=INFO_NULL, *, stream=None):
    """A partitioned send of any message. `Pready` packs a partition."""
    cdef Argument argument = in_partitions(self._options, buf, partitions, dest, SEND, stream)
    request = Comm.Psend_init(
        self, buf if argument is None else argument.spec(), partitions, dest, tag, info
    )
    return persistent(request, argument, None, partitions)


def Precv_init(
    self, buf, partitions, source=ANY_SOURCE, tag=ANY_TAG, info=INFO_NULL, *, stream=None
):
    """A partitioned receive into any message. `Parrived` unpacks a partition."""
    cdef Argument argument = in_partitions(self._options, buf, partitions, source, RECEIVE, stream)
    request = Comm.Precv_init(
        self, buf if argument is None else argument.spec(), partitions, source, tag, info
    )
    return persistent(request, None, argument, partitions)


cdef Argument in_partitions(Options options, message, partitions, peer, int use, stream):
    partitions = positive("partitions", partitions)
    if peer == PROC_NULL or is_mpi4pys(message, options.order, BLOCK, partitions):
        return None
    return in_equal_blocks(message, options, True, use, stream, partitions)


def Mprobe(self, source=ANY_SOURCE, tag=ANY_TAG, status=None):
    """Wait for a message and match it, to be received into any message."""
    return matched(Comm.Mprobe(self, source, tag, status), self._options)


def Improbe(self, source=ANY_SOURCE, tag=ANY_TAG, status=None):
    """Match a message if one has come."""
    return matched(Comm.Improbe(self, source, tag, status), self._options)


cdef matched(message, Options options):
    if message is not None:
        message = Message(message)
        message._options = options
        progress(True)
    return message


class Message(MPI.Message):
    """A matched message."""

    def Recv(self, buf, status=None, *, op=None, stream=None):
        """Receive it into any message."""
        cdef Argument argument = matched_argument(self, buf, op, stream)
        status = Status() if status is None and argument is not None else status
        MPI.Message.Recv(self, packed(argument, buf), status)
        received(argument, status)

    def Irecv(self, buf, *, op=None, stream=None):
        """Start to receive it into any message."""
        cdef Argument argument = matched_argument(self, buf, op, stream)
        return receiving(MPI.Message.Irecv(self, packed(argument, buf)), argument)


cdef Argument matched_argument(message, buf, op, stream):
    peer = PROC_NULL if message == MPI.MESSAGE_NO_PROC else ANY_SOURCE
    return argument_for(message, buf, peer, RECEIVE, op, stream)
