"""The way that a message goes."""

from convertor.messages.region cimport Region

from ..core.forms cimport derived_for
from ..node.pending cimport has_ended
from . cimport direct, pipelined, shared
from .arena cimport Arena
from .payload cimport DIRECT, EAGER, PIPELINED, SHARED, suits_fragments

cdef enum:
    # From these sizes on, each route pays (connected).
    DIRECT_BYTES = 512 << 10
    PIPELINED_BYTES = 2 << 20

PROTOCOLS = {
    EAGER: "eager: one MPI message",
    SHARED: "shared: through memory that both ranks map",
    DIRECT: "direct: through a device buffer that the receiver maps",
    PIPELINED: "pipelined: in fragments, each sent once it is packed",
}


cdef Route route_of(Argument argument, Options options, Peers peers, peer, bint blocks) except *:
    """The route for a send that is not yet placed, if there is room. `peer` is of the `peers`.

    Between nodes, a host message gains only if its sender has nothing else to do: it `blocks`, and
    expects no large message. Otherwise each rank would hold up the other's fragments.
    """
    cdef Region region = argument.packer.region
    cdef bint forced = peers.is_forced, is_whole = region._program.contiguous
    if argument.nbytes < peers.smallest or argument.packer.allowed is not None or has_ended():
        return EAGER
    device, theirs = region._first.device, peers.arenas.get(peer)
    cdef bint is_long = forced or argument.nbytes >= PIPELINED_BYTES
    if device is None:
        if not (forced or (suits_fragments(argument) and not is_whole)):
            return EAGER
        if theirs is not None:
            return SHARED
        pays = is_long and blocks and not peers.expected and not derived_for(argument)
        return PIPELINED if forced or pays else EAGER
    if device.api == "rocm" or not (forced or argument.nbytes >= DIRECT_BYTES):
        return EAGER
    # An MPI that reads the device is as fast, and would put the descriptor there, which is slow.
    cdef bint is_left_to_mpi = not forced and options.reads(device)
    if theirs is None or device.api != "cuda":
        return PIPELINED if is_long and not is_left_to_mpi else EAGER
    answer = reaches(device, peers, peer)
    if answer == direct.YES:
        return EAGER if is_left_to_mpi else DIRECT
    return PIPELINED if is_long or answer == direct.UNKNOWN else EAGER


cdef int reaches(device, Peers peers, peer) except -1:
    """Whether a peer that has an arena can map a CUDA device's memory."""
    if peers.context.node.ipc_has_failed(peer):
        return direct.NO
    return direct.reaches(device, peers.arenas[peers.rank], peers.arenas[peer])


cdef Departure departure(Argument argument, Options options, Peers peers, peer, bint blocks):
    """None if the message is to go whole. It has then been placed, if it must be staged."""
    cdef Route route = route_of(argument, options, peers, peer, blocks)
    cdef Departure leaving = None
    device, theirs = argument.packer.region._first.device, peers.arenas.get(peer)
    cdef int answer = direct.YES
    if theirs is not None and device is not None and device.api == "cuda":
        answer = reaches(device, peers, peer)
    if route != EAGER:
        argument.packer.region._first.check()
    if route == SHARED:
        leaving = shared.departure(argument, peers.arenas[peers.rank], theirs)
    elif route == DIRECT:
        leaving = direct.departure(argument, peers.arenas[peers.rank], theirs)
    elif route == PIPELINED:
        # Fragments need a kernel that `direct` does not, and to load one waits for the device.
        is_first = answer == direct.UNKNOWN and not direct.has_asked(device, theirs)
        leaving = pipelined.departure(argument, peers, peer, is_first)
        if leaving is not None and answer == direct.UNKNOWN:
            direct.ask(&leaving.fields, device, theirs)
    # Where our CUDA IPC fails, so does that of an MPI that reads the device.
    if leaving is None and answer != direct.YES and argument.buffer is None:
        argument.place(None, False)
    return leaving


cdef Arrival arrival(Fields *fields, Peers peers, Argument argument):
    cdef Arena theirs = peers.arenas.get(fields.sender)
    if fields.route == SHARED:
        return shared.arrival(fields, theirs, argument)
    if fields.route == DIRECT:
        return direct.arrival(fields, peers.context.node.peers[fields.sender], theirs)
    if fields.address and argument is not None:
        device = argument.packer.region._first.device
        if device is not None and device.api == "cuda":
            direct.answer(fields, peers.context.node.peers[fields.sender], theirs, device)
    return pipelined.arrival(fields, peers, argument)
