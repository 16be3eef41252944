"""The transport of each of a plan's edges, with its slots and flags."""

from __future__ import annotations

from typing import Any

from convertor.memory.device import Device
from convertor.memory.in_flight import Completion

from .graph import Edge
from .ipc import Ipc
from .local import Local
from .mpi import Mpi
from .nccl import Nccl
from .shared import Shared
from .transport import Setting, Transport

VIA: dict[str, type[Transport]] = {each.name: each for each in (Shared, Ipc, Mpi, Nccl)}
# An edge takes the first that both ends can open.
DEFAULT: list[type[Transport]] = [Shared, Ipc, Mpi]


class Channel:
    """Making it is collective. `streams` has, for each memory, a timeline or the program's own."""

    def __init__(
        self,
        edges: list[Edge],
        setting: Setting,
        streams: dict[Device | None, Any],
        via: str | None,
    ) -> None:
        self.edges = edges
        self.setting = setting
        self.streams = streams
        self.timelines = list(setting.timelines.values())
        self.transports: list[Transport] = []  # those that have slots
        self.unpacks: list[Completion] = []  # of a device, from slots that the host writes to
        self._names: dict[Edge, str] = {}  # of the edges' transports
        self._refusals: dict[Edge, str] = {}  # why an edge has no faster one
        self._own = [edge for edge in edges if edge.peer == setting.context.comm.rank]
        self._open_remote([edge for edge in edges if edge not in self._own], via)

    def _open_remote(self, edges: list[Edge], via: str | None) -> None:
        context = self.setting.context
        kinds = [VIA[via]] if via else DEFAULT
        wanted = [[edge for edge in edges if kind.refusal(edge) is None] for kind in kinds]
        # Those that no rank wants are spared their rounds of messages.
        unwanted = context.allreduce_min(*(not each for each in wanted))
        for edge in edges:
            closest = kinds[0] if via else Ipc if edge.device else Shared
            self._refusals[edge] = closest.refusal(edge) or ""
        for kind, each, is_spared in zip(kinds, wanted, unwanted, strict=True):
            if not is_spared:
                self._add(kind([edge for edge in each if edge not in self._names], self.setting))
        if via:
            with context.raise_on_all_ranks():
                for edge in (edge for edge in edges if edge not in self._names):
                    raise ValueError(f"via={via!r} cannot serve {edge}: {self._refusals[edge]}")

    def open_local(self) -> Local:
        """The transport from this rank to itself. This is not collective."""
        self._add(local := Local(self._own, self.setting))
        self._names |= dict.fromkeys(self._own, Local.name)
        return local

    def _add(self, transport: Transport) -> None:
        self._names |= dict.fromkeys(transport.slots, transport.name)
        self._refusals |= transport.refusals
        if transport.slots:
            self.transports.append(transport)

    def lines(self) -> list[str]:
        """For each edge: its pieces, bytes and transport."""
        return [self._described(edge) for edge in self.edges]

    def _described(self, edge: Edge) -> str:
        nbytes = sum(entry.region.size for entry in edge.entries)
        why = f" ({self._refusals[edge]})" if self._refusals.get(edge) else ""
        return f"{edge}: {len(edge.entries)} piece(s), {nbytes} bytes, {self._names[edge]}{why}"

    def capture_refusal(self) -> str | None:
        """Why a graph cannot capture a step, if it cannot."""
        if len(self.streams) > 1:
            return "its pieces lie in more than one memory"
        for transport in self.transports:
            for edge, slots in transport.slots.items():
                if not slots.is_queued:
                    return f"the host takes part in {self._described(edge)}"
        return None

    def cancel(self) -> None:
        for transport in self.transports:
            transport.cancel()

    def free(self) -> None:
        for transport in self.transports:
            transport.free()
