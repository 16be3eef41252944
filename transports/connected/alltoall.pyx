"""`Alltoallw` and `Neighbor_alltoallw` as sends and receives, so that each block has its own route."""

from libc.stdint cimport int64_t

from convertor.messages.parsing cimport length

from ..core.argument cimport SEND, Argument, Options, argument_of, pack_all
from ..core.blocks cimport is_per_rank, w_items
from ..core.forms cimport W, placed
from ..core.own cimport is_mpi4pys, span_of
from .channel cimport Channel, channel_of
from .receive cimport Receive, at_address, incoming, new_receive

from mpi4py import MPI

from convertor import Region

from ..core.waits import Waitall

cdef object PROC_NULL = MPI.PROC_NULL, BOTTOM = MPI.BOTTOM, from_address = MPI.buffer.fromaddress
cdef object isend = MPI.Comm.Isend, irecv = MPI.Comm.Irecv


cdef list blocks_of(comm, Channel channel, message, list ranks, bint sending, stream):
    """For each rank an argument, a small message that mpi4py takes as it is, or None for nothing."""
    cdef Options options = comm._options
    cdef Py_ssize_t i, peers = len(ranks)
    cdef list blocks = [None] * peers
    cdef Argument argument
    if length(message) < 0:
        raise TypeError(f"a w form takes a list, got {type(message).__name__}")
    cdef bint listed = is_per_rank(message, True, peers), is_own = False
    if not listed:
        buffer, counts, displacements, types = w_items(message, peers)
        is_own = is_mpi4pys(message, options.order, W, peers)
        address = span_of(buffer).start if is_own else None
    elif len(message) != peers:
        raise ValueError(f"expected a message for each of {peers} peers, got {len(message)}")
    for i in range(peers):
        if ranks[i] == PROC_NULL or not (listed or counts[i]):
            continue
        if listed:
            block = message[i]
        elif is_own and (nbytes := counts[i] * types[i].size) < channel.peers.smallest:
            if nbytes:
                blocks[i] = from_address(address + displacements[i], 0), counts[i], types[i]
            continue
        elif buffer is BOTTOM:
            block = at_address(displacements[i], counts[i], types[i])
        else:
            block = Region(b"" if buffer is None else buffer, types[i], counts[i], displacements[i])
        if sending:
            argument = argument_of(block, options.order, SEND, None, stream)
        else:
            argument = incoming(comm, block, ranks[i], None, stream)
        blocks[i] = argument if argument.nbytes else None
    return blocks


cdef (int64_t, int64_t) hull(list blocks) except *:
    """The addresses between which MPI may write a message itself."""
    cdef int64_t low = 0, high = 0, start
    for each in blocks:
        if isinstance(each, Argument) and not (<Argument>each).staged:
            start = (<Argument>each).buffer.address
            low, high = min(low or start, start), max(high, start + (<Argument>each).nbytes)
    return low, high


def exchange(comm, sendbuf, recvbuf, tuple edges, stream):
    """`edges` has the destinations, their tags, the sources and their tags."""
    cdef Channel channel = channel_of(comm).for_collectives()
    cdef Options options = comm._options
    cdef list dests, send_tags, sources, receive_tags, requests = [], eager = []
    dests, send_tags, sources, receive_tags = edges
    cdef list sends = blocks_of(comm, channel, sendbuf, dests, True, stream)
    cdef list receives = blocks_of(comm, channel, recvbuf, sources, False, stream)
    cdef Argument argument
    cdef Receive receive
    cdef Py_ssize_t i, turn, rank = channel.peers.rank
    cdef int64_t low, high
    low, high = hull(receives)

    for turn in range(len(sends)):  # each rank begins with another
        i = (rank + 1 + turn) % len(sends)
        if type(sends[i]) is not Argument:
            continue
        argument = sends[i]
        if (request := channel.depart(argument, options, dests[i], send_tags[i])) is not None:
            requests.append(request)
            sends[i] = None
            continue
        nbytes = argument.nbytes
        placed(options, argument, channel.comm, dests[i])
        if not argument.staged and low - argument.nbytes < argument.buffer.address < high:
            argument.nbytes, argument.count = nbytes, None
            argument.place(options, True, True)
        eager.append(argument)
    eager += [each for each in receives if type(each) is Argument]
    if eager:
        pack_all(eager)

    cdef list arriving = []
    for i, block in enumerate(receives):
        if type(block) is Argument:
            receive = new_receive(channel, block, sources[i], receive_tags[i])
            receive.post()
            arriving.append(receive)
        elif block is not None:
            arriving.append(irecv(channel.comm, block, sources[i], receive_tags[i]))
    for i, block in enumerate(sends):
        if block is not None:
            block = (<Argument>block).spec() if type(block) is Argument else block
            requests.append(isend(channel.comm, block, dests[i], send_tags[i]))
    requests += arriving  # in this order, so that nothing is unpacked over what has yet to leave
    try:
        Waitall(requests)
    except MPI.Exception as error:
        raise error.__cause__ or error from None
    except BaseException:  # as from a signal handler, which must not cut the call short
        Waitall(requests)
        raise
