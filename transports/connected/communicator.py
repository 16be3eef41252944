"""`connect`, and the methods in which its communicators differ from wrapped ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, wraps
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import Comm

import convertor

from ..core.argument import Use, argument_of
from ..core.collective import is_in_place
from ..core.keeping import progressing
from ..node import pending
from ..wrapped.communicator import DERIVING, INFORMING, SENDING, Communicator, wrap
from ..wrapped.methods import POINT_TO_POINT, SENDS, Method
from ..wrapped.wrapping import as_kind
from . import alltoall, calls, objects
from .channel import Channel, channel_of
from .peers import Peers

DUPLICATING = "Clone", "Dup", "Dup_with_info"
ON_CHANNEL = "Attach_buffer", "Detach_buffer", "Flush_buffer", "Iflush_buffer"
Edges = tuple[list[int], list[int], list[int], list[int], int]


class Connected(Communicator):
    """A wrapped duplicate, whose sends and receives travel on a `Channel`."""

    _channel: Channel | None = None

    @staticmethod
    def _method(row: Method, theirs: Callable[..., Any], names: list[str]) -> Any:
        if row in POINT_TO_POINT and hasattr(calls, row.name):
            return getattr(calls, row.name)
        if row in SENDS:
            return SENDING[row.completes](_on_channel(getattr(Comm, row.name)))
        wrapped = Communicator._method(row, theirs, names)
        return _all_to_all(wrapped, row.name) if row.name in EDGES else wrapped

    @staticmethod
    def _others(base: type) -> Iterator[tuple[str, Callable[..., Any]]]:
        members = dict(Communicator._others(base))
        for name in (each for each in [*DERIVING, *DUPLICATING] if each in members):
            members[name] = _deriving(members[name])
        for name in "Idup", "Idup_with_info":
            members[name] = _duplicating(getattr(base, name))
        for name in "Free", "free", "Disconnect":
            members[name] = _freeing(getattr(base, name))
        for name in ON_CHANNEL:
            members[name] = _on_channel(getattr(Comm, name))
        for name in objects.__all__:
            ours = wraps(getattr(Comm, name))(getattr(objects, name))
            members[name] = wraps(ours)(progressing(ours)) if name in INFORMING else ours
        yield from members.items()

    def Set_errhandler(self: Any, errhandler: MPI.Errhandler) -> None:
        """Set the error handler."""
        for each in self, channel_of(self).comm:
            Comm.Set_errhandler(each, errhandler)

    def explain(self: Any, message: Any, peer: int) -> str:
        """The protocol that a send of `message` to `peer` would take, and its layout, as text."""
        argument = argument_of(message, self._options.order, Use.SEND, None, None)
        protocol = channel_of(self).protocol(argument, self._options, peer)
        return f"protocol {protocol}\n{convertor.explain(argument.region)}"

    @cached_property
    def _to_all(self: Any) -> Edges:
        ranks = list(range(self.Get_remote_size() if self.Is_inter() else self.Get_size()))
        return ranks, [0] * len(ranks), ranks, [0] * len(ranks), -1 if self.is_inter else self.rank

    @cached_property
    def _to_neighbours(self: Any) -> Edges:
        sources, dests = self.inoutedges
        if self.topology == MPI.CART:  # what is sent upwards is received from below
            sides = list(range(len(dests)))
            return dests, sides, sources, [side ^ 1 for side in sides], -1
        return dests, _occurrences(dests), sources, _occurrences(sources), -1

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a connected communicator cannot be pickled or copied")


EDGES = {"Alltoallw": "_to_all", "Neighbor_alltoallw": "_to_neighbours"}


def connect(comm: MPI.Comm, *, gpu_aware: bool | None = None, order: str | None = None) -> Any:
    """A duplicate of `comm` with all that `wrap` gives, and faster large messages. Collective."""
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, got {type(comm).__name__}")
    options = wrap(comm, gpu_aware=gpu_aware, order=order)._options
    peers = Peers(comm)
    duplicate = progressing(Comm.Dup)(comm)
    return _opened(as_kind(duplicate, Connected, options.gpu_aware, options.order), peers)


def _opened(comm: Any, peers: Peers) -> Any:
    comm._channel = Channel(Comm(comm).Dup(), peers)
    return comm


def _on_channel(method: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(method)(
        lambda self, *given, **named: method(channel_of(self).comm, *given, **named)
    )


def _deriving(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def derive(self: Connected, *given: Any, **named: Any) -> Any:
        comm = method(self, *given, **named)
        if not (comm and issubclass(type(comm), Connected)):
            return comm
        is_wider = method.__name__ == "Create_intercomm"
        return _opened(comm, Peers(comm) if is_wider else channel_of(self).peers)

    return derive


def _duplicating(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def duplicate(self: Connected, *given: Any, **named: Any) -> Any:
        channel = channel_of(self)
        private, duplicating = channel.comm.Idup()
        comm, request = method(self, *given, **named)
        comm._channel = Channel(private, channel.peers, duplicating)
        return comm, request

    return duplicate


def _freeing(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def free(self: Connected) -> None:
        if self._channel is not None:
            channel_of(self).free()  # which completes an Idup
        method(self)
        self._channel = None
        pending.sweep()

    return free


def _all_to_all(wrapped: Callable[..., Any], name: str) -> Callable[..., Any]:
    def all_to_all(self: Connected, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> Any:
        if is_in_place(sendbuf):
            return wrapped(self, sendbuf, recvbuf, stream=stream)
        return alltoall.exchange(self, sendbuf, recvbuf, getattr(self, EDGES[name]), stream)

    return all_to_all


def _occurrences(ranks: Sequence[int]) -> list[int]:
    seen, numbers = Counter[int](), []
    for rank in ranks:
        numbers.append(seen[rank])
        seen[rank] += 1
    return numbers
