"""The transport for all else: a persistent request for each fragment of an edge."""

from collections import defaultdict
from collections.abc import Callable
from weakref import WeakSet

from mpi4py import MPI

from convertor.memory.pointer import Pointer, host_bytes
from convertor.memory.pool import scratch

from ..node.keepers import Keeper, keepers
from ..node.ranges import rounded_up
from ..node.room import check_room
from .actions import Action, Arrival, Post, Requests
from .edge import Edge, Setting, Transport, staging

# A large edge is cut, so that the wire is busy while the rest is packed or unpacked. But
# libfabric's tcp stalls at 64 messages that have not been received, and MPI 3 counts in 32 bits.
SMALLEST_FRAGMENT, LARGEST_FRAGMENT, FRAGMENTS = 512 << 10, 1 << 30, 8


class Mpi(Transport):
    name = "mpi"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        super().__init__(edges, setting)
        comm, self._tags = setting.context.comm, setting.context.tags(FRAGMENTS)
        with setting.context.raise_on_all_ranks():
            check_room(sum(edge.nbytes for edge in edges if not self._stays_on_device(edge)))
            self._sends = self._by_stage(self.outgoing, comm.Send_init)
            self._receives = self._by_stage(self.incoming, comm.Recv_init)
        _steps.transports.add(self)

    def _by_stage(self, edges: list[Edge], init: Callable[..., MPI.Prequest]) -> list[Requests]:
        stages = defaultdict(list)
        for edge in edges:
            nbytes, edge.buffer = edge.nbytes, self._buffer(edge)
            share = rounded_up(-(-nbytes // FRAGMENTS), 4096)
            edge.fragment = min(max(share, SMALLEST_FRAGMENT), LARGEST_FRAGMENT)
            for stage, start in enumerate(range(0, nbytes, edge.fragment)):
                fragment = host_bytes(edge.buffer + start, min(edge.fragment, nbytes - start))
                tag = self._tags[stage % FRAGMENTS]
                stages[stage].append(init([fragment, MPI.BYTE], edge.peer, tag))
        return [Requests(each) for each in stages.values()]

    def _stays_on_device(self, edge: Edge) -> bool:
        if edge.device is None or self.setting.context.node.ipc_has_failed(edge.peer):
            return False
        return self.setting.options.reads(edge.device)

    def _buffer(self, edge: Edge) -> Pointer:
        if self._stays_on_device(edge):
            return self.setting.lasting(scratch(edge.device, edge.nbytes))
        return staging(edge.devices, edge.nbytes)

    def before(self) -> list[Action]:
        return [Post(each) for each in self._receives]

    def packed(self, stage: int) -> list[Action]:
        return [Post(each) for each in self._sends[stage : stage + 1]]

    def arriving(self, stage: int) -> list[Action]:
        return [Arrival(each) for each in self._receives[stage : stage + 1]]

    def after(self) -> list[Action]:
        return [Arrival(each) for each in self._sends]

    def is_under_way(self) -> bool:
        return any(each.are_under_way() for each in self._sends + self._receives)

    def cancel(self) -> None:
        _steps.transports.discard(self)
        for each in self._receives:
            each.cancel()


class StartedSteps(Keeper):
    """A rank may end after `Start`. MPICH would then move its messages no further."""

    def __init__(self) -> None:
        self.transports = WeakSet[Mpi]()

    def is_needed_by_peer(self) -> bool:
        return any(each.is_under_way() for each in self.transports.copy())


_steps = StartedSteps()
keepers.append(_steps)
