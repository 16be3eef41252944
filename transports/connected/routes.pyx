"""The way that a message goes, and what is left to do for those that are unread at exit."""

from convertor.messages.region cimport Region

from ..core.forms cimport derived_for
from . cimport direct, pipelined, shared
from .arena cimport Arena, release
from .payload cimport DIRECT, EAGER, PIPELINED, SHARED, suits_fragments

import os
import sys
import time
import warnings

from mpi4py import MPI

from ..node.waiting import move_mpi
from . import direct as directly, pipelined as in_fragments
from .arena import attached
from .peers import by_key

cdef enum:
    # From these sizes on, each route pays (connected).
    DIRECT_BYTES = 512 << 10
    PIPELINED_BYTES = 2 << 20

PATIENCE_SECONDS = 60  # at exit; MPI's own end then gives a receiver more time
PROTOCOLS = {
    EAGER: "eager: one MPI message",
    SHARED: "shared: through memory that both ranks map",
    DIRECT: "direct: through a device buffer that the receiver maps",
    PIPELINED: "pipelined: in fragments, each sent once it is packed",
}

cdef bint has_ended = False


cdef Route route_of(Argument argument, Options options, Peers peers, peer, bint blocks) except *:
    """The route for a send that is not yet placed, if there is room. `peer` is of the `peers`.

    Between nodes, a host message gains only if its sender has nothing else to do: it `blocks`, and
    expects no large message. Otherwise each rank would hold up the other's fragments.
    """
    cdef Region region = argument.packer.region
    cdef bint forced = peers.is_forced, is_whole = region._program.contiguous
    if argument.nbytes < peers.smallest or argument.packer.allowed is not None or has_ended:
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
    # An MPI that reads the device is as fast, and would put the descriptor there, which is slow.
    if not forced and (argument.nbytes < DIRECT_BYTES or options.reads(device)):
        return EAGER
    if device.api == "rocm":
        return EAGER
    if theirs is not None and device.api == "cuda":
        answer = direct.reaches(device, peers.arenas[peers.rank], theirs)
        if answer != direct.NO:
            return DIRECT if answer == direct.YES else PIPELINED
    return PIPELINED if is_long else EAGER


cdef Departure departure(Argument argument, Options options, Peers peers, peer, bint blocks):
    """None if the message is to go whole."""
    cdef Route route = route_of(argument, options, peers, peer, blocks)
    cdef Departure leaving
    if route == EAGER:
        return None
    argument.packer.region._first.check()
    device, theirs = argument.packer.region._first.device, peers.arenas.get(peer)
    if route == SHARED:
        return shared.departure(argument, peers.arenas[peers.rank], theirs)
    if route == DIRECT:
        return direct.departure(argument, peers.arenas[peers.rank], theirs)
    leaving = pipelined.departure(argument, peers, peer)
    if leaving is not None and theirs is not None and device is not None and device.api == "cuda":
        if direct.reaches(device, peers.arenas[peers.rank], theirs) == direct.UNKNOWN:
            direct.ask(&leaving.fields, device, theirs)
    return leaving


cdef Arrival arrival(Fields *fields, Peers peers, Argument argument):
    cdef Arena theirs = peers.arenas.get(fields.sender)
    if fields.route == SHARED:
        return shared.arrival(fields, theirs, argument)
    if fields.route == DIRECT:
        return direct.arrival(fields, theirs)
    if fields.address and argument is not None:
        device = argument.packer.region._first.device
        if device is not None and device.api == "cuda":
            direct.answer(fields, theirs, device)
    return pipelined.arrival(fields, peers, argument)


def leave(process=os.getpid()):
    """Wait for what is unread. Shared memory needs no wait, since its readers have it mapped."""
    global has_ended
    if has_ended or process != os.getpid() or MPI.Is_finalized():
        return
    has_ended = True
    for arena in attached.values():
        if arena.offer is not None:
            release(&(<Arena>arena).header.ended, True)
    deadline = time.monotonic() + (0 if hasattr(sys, "last_value") else PATIENCE_SECONDS)
    while in_fragments.is_awaited() | directly.is_awaited():
        if time.monotonic() > deadline:
            return warnings.warn("a large message has not been received", RuntimeWarning, 1)
        move_mpi()
        os.sched_yield()
