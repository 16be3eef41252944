"""The transport of each of a plan's edges, with its slots and flags."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from convertor.memory.device import Device
from convertor.memory.in_flight import Completion
from datatypes.arguments import choice

from ..core.argument import Options
from ..node import pending
from ..node.context import Context
from .arrays import Arrays
from .graph import Edge
from .ipc import Ipc
from .link import Link, Linked
from .local import Local
from .mpi import Mpi
from .nccl import Nccl
from .shared import Shared
from .transport import Setting, Transport

VIA: dict[str, type[Transport]] = {each.name: each for each in (Shared, Ipc, Mpi, Nccl)}

Letters = dict[int, dict[str, Any]]  # by peer, and by the name of a transport


def as_via(given: Any) -> str | None:
    return None if given is None else choice("via", given, dict.fromkeys(VIA))


class Channel:
    """An edge to another rank has a link if both ends can open one, and else MPI's messages.

    Making it leases the memory of the links. All ranks then exchange their `offers`, `accept`
    them, and `open_others`.
    """

    def __init__(
        self,
        context: Context,
        options: Options,
        tag: int,
        edges: list[Edge],
        arrays: Arrays,
        stream: Any,
        via: str | None,
    ) -> None:
        self.edges = edges
        self.setting = Setting(context, options, arrays.step, tag, {}, [], {})
        # For each memory, a timeline or the program's own stream.
        self.streams = streams_by_device(
            {device for edge in edges for device in edge.devices}, stream
        )
        for device in filter(None, self.streams):
            how = arrays.pointers_on(device), self.setting.memory, pending.add_ending
            if timeline := device.timeline(self.streams[device], *how):
                self.streams[device] = self.setting.timelines[device] = timeline
        self.unpacks: list[Completion] = []  # of a device, from slots that the host writes to
        self.local = Local([edge for edge in edges if edge.peer == context.comm.rank], self.setting)
        self.transports: list[Transport] = []  # those that have slots
        self.links: list[Link] = []  # of those
        self._via = via
        self._remote = [edge for edge in edges if edge not in self.local.edges]
        self._linked: list[Linked[Any]] = []
        self._check_served([edge for edge in self._remote if via and VIA[via].refusal(edge)])
        for kind in Shared, Ipc:
            served = [edge for edge in self._remote if kind.refusal(edge) is None]
            if served and via in (None, kind.name):
                self._linked.append(kind(served, self.setting))

    def offers(self) -> Letters:
        return _letters({each.name: each.offers for each in self._linked})

    def accept(self, offers: Letters) -> Letters:
        """Open the links that peers have offered. The result tells them of any that has failed."""
        failures = {each.name: each.accept(_for(each, offers)) for each in self._linked}
        return _letters(failures)

    def withdraw(self, failures: Letters) -> None:
        """Give up the links that peers have failed to open."""
        for each in self._linked:
            each.withdraw(_for(each, failures))

    def open_others(self) -> None:
        """Find a transport for each edge that has no link. With NCCL, this is collective."""
        self.transports = [each for each in self._linked if each.slots]
        self.links = [link for each in self._linked for link in each.links.values()]
        left = [edge for edge in self._remote if self._transport_of(edge) is None]
        if self._via in (Shared.name, Ipc.name):
            self._check_served(left)
        elif left or self._via == Nccl.name:
            other = VIA[self._via or Mpi.name](left, self.setting)
            self.transports += [other] if left else []

    def _check_served(self, unserved: list[Edge]) -> None:
        for edge in unserved:
            raise ValueError(f"via={self._via!r} cannot serve {edge}: {self._refusal(edge)}")

    def _transport_of(self, edge: Edge) -> Transport | None:
        for transport in self.transports:
            if edge in transport.slots:
                return transport
        return None

    def _refusal(self, edge: Edge) -> str | None:
        """Why an edge to another rank has no faster transport."""
        closest = VIA[self._via] if self._via else Ipc if edge.device else Shared
        failures = (each.refusals[edge] for each in self._linked if edge in each.refusals)
        return next(failures, closest.refusal(edge))

    def lines(self) -> list[str]:
        """For each edge: its pieces, bytes and transport."""
        return [self._described(edge) for edge in self.edges]

    def _described(self, edge: Edge) -> str:
        pieces, nbytes = sum(map(len, edge.sizes)), sum(map(sum, edge.sizes))
        transport = self._transport_of(edge)
        why = f" ({refusal})" if transport and (refusal := self._refusal(edge)) else ""
        return f"{edge}: {pieces} piece(s), {nbytes} bytes, {(transport or Local).name}{why}"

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
        """Keep no memory for a later plan."""
        for link in self.links:
            link.is_freed = True


def _letters(by_name: dict[str, dict[int, Any]]) -> Letters:
    letters: Letters = defaultdict(dict)
    for name, by_peer in by_name.items():
        for peer, each in by_peer.items():
            letters[peer][name] = each
    return dict(letters)


def _for(transport: Transport, letters: Letters) -> dict[int, Any]:
    name = transport.name
    return {peer: letter[name] for peer, letter in letters.items() if name in letter}


def streams_by_device(devices: set[Device | None], given: Any) -> dict[Any, Any]:
    """The stream for each memory. One that is given is for the devices of its own API."""
    streams, refusals = dict.fromkeys(devices), []
    for device in filter(None, devices if given is not None else ()):
        try:
            streams[device] = device.stream(given)
        except TypeError as error:
            refusals.append(error)
    if refusals and all(each is None for each in streams.values()):
        raise refusals[0]
    return streams
