"""The processes that were connected together, which all communicators made from theirs share."""

cimport cython

from convertor.memory.pointer cimport host_bytes
from convertor.memory.pool cimport scratch

from ..core.transfer cimport keeping
from .payload cimport DESCRIPTOR_BYTES, KEY_BYTES

import resource
import secrets
import sys
from contextlib import suppress
from itertools import count
from weakref import WeakValueDictionary

from mpi4py import MPI

from convertor import settings

from ..plans.context import Context
from . import arena

cdef object is_finalizing = sys.is_finalizing  # by when the module's own names may have gone
by_key = WeakValueDictionary()
SMALLEST = 64 << 10  # from here on the shared route pays (connected); the others do later


@cython.final
@cython.no_gc_clear
cdef class Peers:
    """A private intracommunicator, `comm`, and by its ranks the `arenas` that both ends map.

    Making it is collective. It counts the `unreceived` fragments for each rank, and keeps those
    that were taken `early`. No message below the `smallest` size takes a route. If the program has
    set that, one `is_forced` on all others. So many receives of that size are `expected`.
    """

    def __init__(self, comm):
        self.context = context = Context(comm)
        with context.together():
            eager_bytes, same_node = settings.eager_bytes(), settings.same_node()
            self.fragment_bytes = settings.fragment_bytes()
        smallest = min(max(eager_bytes, DESCRIPTOR_BYTES), 2**62) + 1 if eager_bytes else SMALLEST
        # The blocks of an Alltoallw take their routes by one rule on all ranks.
        self.smallest, self.is_forced = context.least(smallest, eager_bytes is not None)
        self.comm, self.rank = context.comm, context.comm.rank
        self.most_tag = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
        self.key, self.group = self.comm.bcast(secrets.token_bytes(KEY_BYTES)), self.comm.group
        self.unreceived, self.early, self.tags = {}, {}, count()
        self.arenas = arenas_on_node(self.comm, same_node)
        by_key[self.key] = self

    def __del__(self):
        if self.group is not None and not is_finalizing() and not MPI.Is_finalized():
            self.take_early()
            for fragments in self.early.values():
                for request, _ in fragments:
                    keeping(request)  # and dropped, so it completes unwatched
            self.group.free()

    @cython.critical_section
    cdef void expect(self, int receives) noexcept:
        self.expected += receives

    @cython.critical_section
    cdef add_unreceived(self, peer, int64_t fragments):
        self.unreceived[peer] = self.unreceived.get(peer, 0) + fragments

    def take_early(self):
        """Take the fragments that wait, which frees their senders. A receive still finds them."""
        status = MPI.Status()
        while message := self.comm.Improbe(status=status):
            buffer = scratch(None, nbytes := status.Get_count(MPI.BYTE))
            request = message.Irecv((host_bytes(buffer, nbytes), MPI.BYTE))
            self.early.setdefault((status.source, status.tag), []).append((request, buffer))


cdef dict arenas_on_node(comm, bint wanted):
    node, handle, arenas = comm.Split_type(MPI.COMM_TYPE_SHARED), None, {}
    # An arena takes only addresses until it is used, but a limit on those is for the program.
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if wanted and (limit == resource.RLIM_INFINITY or 8 * node.size * arena.NBYTES < limit):
        with suppress(OSError):
            handle = arena.own().offer.handle
    offers = node.allgather((comm.rank, handle))
    for rank, theirs in offers if handle else ():
        with suppress(OSError):
            arenas[rank] = theirs and arena.arena_of(theirs)
    maps_ours = node.alltoall([arenas.get(rank) is not None for rank, _ in offers])
    node.Free()
    return {r: arenas[r] for (r, _), maps in zip(offers, maps_ours) if maps and arenas.get(r)}
