"""`Alltoallw` and `Neighbor_alltoallw` as sends and receives, each by its own route."""

from libc.stdint cimport INT64_MAX, int64_t

from convertor.messages.parsing cimport length

from ..core.argument cimport SEND, Argument, Options, argument_of, pack_all
from ..core.blocks cimport is_per_rank, w_items
from ..core.forms cimport W, at_address, placed
from ..core.overlap cimport buffers_meet, types_meet
from ..core.own cimport are_mpi4pys, span_of
from ..core.traits cimport sound_type
from ..core.truncation cimport sendable, shielded
from ..node.pending cimport linger, progress
from .channel cimport Channel, channel_of
from .receive cimport Receive, incoming, new_receive

from mpi4py import MPI

from convertor import Region, copy

from ..core.waits import Waitall

cdef object PROC_NULL = MPI.PROC_NULL, BOTTOM = MPI.BOTTOM, from_address = MPI.buffer.fromaddress
# MPI packs a block of its own types as fast as a route would, up to this size (connected).
cdef int64_t OWN_BYTES = 4 << 20
cdef object isend = MPI.Comm.Isend, irecv = MPI.Comm.Irecv, wait = MPI.Request.Wait


cdef tuple typed_items(message, Py_ssize_t peers):
    """The `w_items` of a message, or None if it has one for each rank."""
    if length(message) < 0:
        raise TypeError(f"a w form takes a list, got {type(message).__name__}")
    return None if is_per_rank(message, True, peers) else w_items(message, peers)


cdef bint suit_mpi4py(tuple sent, tuple received) except -1:
    """Whether mpi4py can take the blocks of both sides as they are, with none landing on a send."""
    for items in sent, received:
        if items is None or not are_mpi4pys(items[0], items[1], items[2], items[3]):
            return False
    if not buffers_meet(sent, None, received, None):
        return True
    return not types_meet(sent, None, received, None, W, W, len(sent[1]), len(received[1]))


cdef list blocks_of(
    comm, Channel channel, message, tuple items, bint is_own, list ranks, bint sending, stream
):
    """For each rank an argument, a message that mpi4py takes as it is, or None for nothing."""
    cdef Options options = comm._options
    cdef Py_ssize_t i, peers = len(ranks)
    cdef list blocks = [None] * peers
    cdef Argument argument
    cdef bint may_choose = sending and not channel.peers.is_forced
    cdef int64_t smallest = OWN_BYTES if may_choose else channel.smallest
    cdef bint listed = items is None
    if not listed:
        buffer, counts, displacements, types = items
        address = span_of(buffer).start if is_own else None
    elif len(message) != peers:
        raise ValueError(f"expected a message for each of {peers} peers, got {len(message)}")
    for i in range(peers):
        if ranks[i] == PROC_NULL or not (listed or counts[i]):
            continue
        if listed:
            block = message[i]
        elif is_own and (nbytes := counts[i] * types[i].size) < smallest:
            if nbytes:
                origin = from_address(address + displacements[i], 0)
                blocks[i] = origin, counts[i], sound_type(types[i])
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


cdef list own_blocks(Channel channel, list sends, list receives, Py_ssize_t rank):
    """Take out a large pair from a rank to itself, as the target and the source of a copy."""
    if rank < 0 or type(sends[rank]) is not Argument or type(receives[rank]) is not Argument:
        return []
    cdef Argument source = sends[rank], target = receives[rank]
    if not channel.smallest <= source.nbytes == source.region.size == target.region.size:
        return []
    if source.region._element != target.region._element or target.nbytes < source.nbytes:
        return []
    sends[rank] = receives[rank] = None
    return [target.region, source.region]


cdef (int64_t, int64_t) hull(list receives, list own) except *:
    """The addresses between which a message may be written while a send is under way."""
    cdef int64_t low = INT64_MAX, high = 0
    regions = [each.region for each in receives if type(each) is Argument and not each.staged]
    for region in regions + own[:1]:
        low = min(low, region._first.address + region._program.low)
        high = max(high, region._first.address + region._program.high)
    return low, high


def exchange(comm, sendbuf, recvbuf, tuple edges, stream):
    """`edges` has the destinations, their tags, the sources, their tags, and this rank's place."""
    cdef Channel channel = channel_of(comm).for_collectives()
    cdef Options options = comm._options
    cdef list dests, send_tags, sources, receive_tags, requests = [], eager = [], arriving = []
    dests, send_tags, sources, receive_tags, own_place = edges
    cdef tuple sent = typed_items(sendbuf, len(dests)), received = typed_items(recvbuf, len(sources))
    cdef bint is_own = suit_mpi4py(sent, received)
    cdef list sends = blocks_of(comm, channel, sendbuf, sent, is_own, dests, True, stream)
    cdef list receives = blocks_of(comm, channel, recvbuf, received, is_own, sources, False, stream)
    cdef Argument argument
    cdef Receive receive
    cdef Py_ssize_t i, turn, rank = channel.peers.rank
    cdef int64_t low, high
    cdef list own = own_blocks(channel, sends, receives, own_place)
    low, high = hull(receives, own)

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
        if argument.buffer is None:
            placed(options, argument, channel.comm, dests[i])
        if not argument.staged and low - argument.nbytes < argument.buffer.address < high:
            argument.nbytes, argument.count = nbytes, None
            argument.place(options, True, True)
        eager.append(argument)
    eager += [each for each in receives if type(each) is Argument]
    if eager:
        pack_all(eager)

    for i, block in enumerate(sends):
        if block is not None:
            argument = <Argument>block if type(block) is Argument else None
            block = sendable(comm, block if argument is None else argument.spec(), argument, dests[i])
            requests.append(isend(channel.comm, block, dests[i], send_tags[i]))
    if own:
        copy(*own, stream)
    for i, block in enumerate(receives):
        if type(block) is Argument:
            receive = new_receive(channel, block, sources[i], receive_tags[i])
            receive.post()
            arriving.append(receive)
        elif block is not None:
            requests.append(irecv(channel.comm, shielded(block, None), sources[i], receive_tags[i]))
    # The sends are waited for first, so that nothing is unpacked over what has yet to leave.
    for request in requests:
        wait(request)
    if arriving:
        deliver(arriving)
    linger()
    progress(True)


cdef deliver(list receives):
    try:
        Waitall(receives)
    except MPI.Exception as error:
        raise error.__cause__ or error from None
    except BaseException:  # as from a signal handler, which must not cut the call short
        Waitall(receives)
        raise
