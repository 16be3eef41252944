"""The processes that were connected together, which all communicators made from theirs share."""

cimport cython

from convertor.memory.pointer cimport host_bytes
from convertor.memory.pool cimport scratch

from ..node.pending cimport Work, add
from .payload cimport DESCRIPTOR_BYTES, KEY_BYTES

import resource
import secrets
from contextlib import suppress
from itertools import count
from weakref import WeakValueDictionary

from mpi4py import MPI

from convertor import settings

from ..node.context import Context
from . import arena

by_key = WeakValueDictionary()
SMALLEST = 64 << 10  # from here on the shared route pays (connected); the others do later


@cython.final
@cython.no_gc  # so it is not finalised along with a request that goes on
cdef class Peers:
    """A private intracommunicator, `comm`, and by its ranks the `arenas` that both ends map.

    Making it is collective. It counts the `unreceived` fragments for each rank, and keeps those
    that were taken `early`. No message below the `smallest` size takes a route. If the program has
    set that, one `is_forced` on all others. So many receives of that size are `expected`.
    """

    def __init__(self, comm):
        self.context = context = Context(comm)
        with context.raise_on_all_ranks():
            eager_bytes, same_node = settings.eager_bytes(), settings.same_node()
            self.fragment_bytes = settings.fragment_bytes()
        smallest = min(max(eager_bytes, DESCRIPTOR_BYTES), 2**62) + 1 if eager_bytes else SMALLEST
        # The blocks of an Alltoallw take their routes by one rule on all ranks.
        self.smallest, self.is_forced = context.allreduce_min(smallest, eager_bytes is not None)
        self.comm, self.rank = context.comm, context.comm.rank
        self.most_tag = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
        self.key, self.group = self.comm.bcast(secrets.token_bytes(KEY_BYTES)), self.comm.group
        self.unreceived, self.early, self.tags = {}, {}, count()
        self.arenas = arenas_on_node(context, same_node)
        by_key[self.key] = self

    def __del__(self):
        cdef Draining draining
        if self.group is not None:
            draining = Draining.__new__(Draining)
            draining.context, draining.group, draining.early = self.context, self.group, self.early
            add(draining)

    @cython.critical_section
    cdef void expect(self, int receives) noexcept:
        self.expected += receives

    @cython.critical_section
    cdef add_unreceived(self, peer, int64_t fragments):
        self.unreceived[peer] = self.unreceived.get(peer, 0) + fragments

    def take_early(self):
        """Take the fragments that wait, which frees their senders. A receive still finds them.

        The result says whether all that have been taken have come.
        """
        return take_fragments(self.comm, self.early)


cdef bint take_fragments(comm, dict early) except -1:
    status = MPI.Status()
    while message := comm.Improbe(status=status):
        buffer = scratch(None, nbytes := status.Get_count(MPI.BYTE))
        request = message.Irecv((host_bytes(buffer, nbytes), MPI.BYTE))
        early.setdefault((status.source, status.tag), []).append((request, buffer))
    return all([request.Get_status() for each in list(early.values()) for request, _ in each])


@cython.final
cdef class Draining(Work):
    """Takes the fragments that nobody will receive, once their `Peers` has gone."""

    cdef object context, group
    cdef dict early

    cpdef bint advance(self) except -1:
        if not take_fragments(self.context.comm, self.early):
            return False
        MPI.Request.Waitall([request for each in self.early.values() for request, _ in each])
        self.group.free()
        return True


cdef dict arenas_on_node(context, bint is_wanted):
    """By rank, the arenas of the peers that also map ours. This is collective."""
    peers, handles, arenas = context.node.peers, {}, {}
    # An arena takes only addresses until it is used, but a limit on those is for the program.
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if is_wanted and (limit == resource.RLIM_INFINITY or 8 * len(peers) * arena.NBYTES < limit):
        with suppress(MemoryError, OSError):
            handles = dict.fromkeys(peers, arena.own().chunk.handle(0))
    for rank, handle in context.sparse_exchange(handles).items():
        if handles:
            with suppress(OSError):
                arenas[rank] = arena.arena_of(peers[rank], handle)
    mapping_ours = context.sparse_exchange(dict.fromkeys(arenas))
    return {rank: each for rank, each in arenas.items() if rank in mapping_ours}
