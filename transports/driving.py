"""The rest of mpi4py's blocking calls, made to drive pending transfers while they wait.

A rank that sat in one of MPI's own would stall a peer that needs it to move the next fragment.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, Comm, Status

from . import polling
from .progress import Operation, lock, step, until
from .protocols import RECEIVERS
from .request import abandoned, drive_abandoned


def meet(comm: Comm) -> None:
    """Return when all ranks are here. From then on, none of them needs another's transfers."""
    for _ in range(1 + comm.Is_inter()):  # one round tells each group only of the other
        finish(Comm.Ibarrier(comm))


def finish(request: MPI.Request) -> None:
    polling.wait(request, Status())
    if abandoned:
        drive_abandoned()


def after_meeting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def met(self: Comm, *arguments: Any, **keywords: Any) -> Any:
        meet(self)
        return method(self, *arguments, **keywords)

    return met


def with_driving_request(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def started(self: Comm, *arguments: Any, **keywords: Any) -> Any:
        return driving(method(self, *arguments, **keywords))

    return started


def driving(request: Any) -> Any:
    """One of mpi4py's requests as one whose own methods drive transfers."""
    kind = DRIVING.get(type(request))
    return kind(request) if kind else request


def _wait(request: Any, status: Status | None = None) -> Any:
    """Wait for a request for an object, and return that."""

    def outcome() -> Any:
        done, value = request.test(status)
        return (value,) if done else None

    return until(outcome)[0]


def _driving_class(base: type[MPI.Request]) -> type:
    def Wait(self: MPI.Request, status: Status | None = None) -> bool:
        """Wait for it to complete."""
        return polling.wait(self, Status() if status is None else status)

    def testing(method: Callable[..., Any]) -> Callable[..., Any]:
        def test(self: MPI.Request, *arguments: Any, **keywords: Any) -> Any:
            step()
            return method(self, *arguments, **keywords)

        return wraps(method)(test)

    members: dict[str, Any] = {"Wait": Wait, "wait": _wait}
    polls = "Test", "test", "Get_status", "get_status", "Parrived"
    members |= {name: testing(getattr(base, name)) for name in polls if hasattr(base, name)}
    return type(base.__name__, (base,), members)


DRIVING = {base: _driving_class(base) for base in (MPI.Request, MPI.Prequest)}


class Objects:
    """The point-to-point methods for pickled objects."""

    __slots__ = ()

    def send(self: Any, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object."""
        _wait(self.isend(obj, dest, tag))

    def ssend(self: Any, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object synchronously."""
        _wait(self.issend(obj, dest, tag))

    def recv(
        self: Any,
        buf: Any = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        """Receive an object."""
        return self.mprobe(source, tag).recv(status)

    def sendrecv(
        self: Any,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        """Send an object and receive another."""
        request = self.isend(sendobj, dest, sendtag)
        received = self.recv(recvbuf, source, recvtag, status)
        _wait(request)
        return received

    def probe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Any:
        """Wait for a message."""
        return self.Probe(source, tag, status)

    def iprobe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Any:
        """Whether a message has come."""
        return self.Iprobe(source, tag, status)

    def improbe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Any:
        """Match an object if one has come."""
        step()
        status, channel = Status() if status is None else status, self._channel
        with lock:
            message = super().improbe(source, tag, status)  # type: ignore[misc]
            header = None if message is None else channel.probed(status, matched=True)
            if header and header.nbytes:
                peer = channel.peers[status.source]
                Operation().run(RECEIVERS[header.protocol](channel.network, peer, header, None))
                raise TypeError(
                    f"an object was expected, but rank {status.source} sent a buffer of "
                    f"{header.nbytes} bytes with tag {status.tag}; receive that with Recv"
                )
        return message

    def mprobe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Any:
        """Wait for an object and match it."""
        return until(lambda: self.improbe(source, tag, status))
