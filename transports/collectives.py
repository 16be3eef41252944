"""Collectives on any message: pack, call MPI's own collective, unpack.

Each rank decides for itself, so ranks may differ in contiguity and in memory.
"""

from collections.abc import Callable
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import Comm

from convertor.standin import RECEIVE, SEND

from .options import Options
from .plain import is_plain
from .reductions import reduced
from .request import drive_abandoned
from .sides import Side, typed, typed_items, vector, whole

Form = Callable[[Options, Any, int, Any, Any], Side]
# A side's form and what the form needs to know, or None where MPI ignores that side on this rank.
Use = tuple[Form, Any] | None

ONE: Use = whole, 1


class Collectives(Options):
    __slots__ = ()

    def Bcast(self: Any, buf: Any, root: int = 0, *, stream: Any = None) -> None:
        """Broadcast any message."""
        use = SEND if _is_root(self, root) else RECEIVE
        if root == MPI.PROC_NULL or is_plain(buf, self._order):
            side = Side(buf)
        else:
            side = whole(self, buf, use, stream, 1)
        side.ready()
        Comm.Bcast(self, side.message, root)
        if use == RECEIVE:
            side.deliver()
        drive_abandoned()

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0, *, stream: Any = None) -> None:
        """Gather any messages, in equal blocks."""
        member, at_root = _roles(self, root, whole)
        self._exchange(Comm.Gather, sendbuf, member, recvbuf, at_root, stream, root)

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0, *, stream: Any = None) -> None:
        """Gather any messages, in blocks of different lengths."""
        member, at_root = _roles(self, root, vector)
        self._exchange(Comm.Gatherv, sendbuf, member, recvbuf, at_root, stream, root)

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0, *, stream: Any = None) -> None:
        """Scatter any message, in equal blocks."""
        member, at_root = _roles(self, root, whole)
        self._exchange(Comm.Scatter, sendbuf, at_root, recvbuf, member, stream, root)

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0, *, stream: Any = None) -> None:
        """Scatter any message, in blocks of different lengths."""
        member, at_root = _roles(self, root, vector)
        self._exchange(Comm.Scatterv, sendbuf, at_root, recvbuf, member, stream, root)

    def Allgather(self, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Gather any messages to all, in equal blocks."""
        self._exchange(Comm.Allgather, sendbuf, ONE, recvbuf, (whole, _peers(self)), stream)

    def Allgatherv(self, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Gather any messages to all, in blocks of different lengths."""
        self._exchange(Comm.Allgatherv, sendbuf, ONE, recvbuf, (vector, _peers(self)), stream)

    def Alltoall(self, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Exchange equal blocks of any messages."""
        blocks = whole, _peers(self)
        self._exchange(Comm.Alltoall, sendbuf, blocks, recvbuf, blocks, stream)

    def Alltoallv(self, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Exchange blocks of different lengths of any messages."""
        blocks = vector, _peers(self)
        self._exchange(Comm.Alltoallv, sendbuf, blocks, recvbuf, blocks, stream)

    def Alltoallw(self, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Exchange blocks of different datatypes, in any memory."""
        blocks = typed, _peers(self)
        self._exchange(Comm.Alltoallw, sendbuf, blocks, recvbuf, blocks, stream)

    def Reduce(
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0, *, stream: Any = None
    ) -> None:
        """Reduce any messages to the root."""
        member, at_root = (role and (reduced, op) for role in _roles(self, root, whole))
        self._exchange(Comm.Reduce, sendbuf, member, recvbuf, at_root, stream, op, root)

    def Allreduce(
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, *, stream: Any = None
    ) -> None:
        """Reduce any messages to all."""
        self._exchange(Comm.Allreduce, sendbuf, (reduced, op), recvbuf, (reduced, op), stream, op)

    def _exchange(
        self,
        call: Callable[..., None],
        sendbuf: Any,
        outgoing: Use,
        recvbuf: Any,
        incoming: Use,
        stream: Any,
        *rest: Any,
    ) -> None:
        packs_out = outgoing is not None and not is_plain(sendbuf, self._order)
        packs_in = incoming is not None and not is_plain(recvbuf, self._order)
        if outgoing and outgoing[0] is reduced:  # mpi4py wants one type for its two sides
            packs_out = packs_in = packs_out or packs_in

        if packs_in and outgoing and in_place(sendbuf):
            sendbuf = MPI.IN_PLACE  # a list's count and type would not match the packed side's
        sent, received = Side(sendbuf), Side(recvbuf)
        if incoming and packs_in and not in_place(recvbuf):
            use = RECEIVE | SEND if outgoing and in_place(sendbuf) else RECEIVE
            received = incoming[0](self, recvbuf, use, stream, incoming[1])
        if outgoing and packs_out and not in_place(sendbuf):
            sent = outgoing[0](self, sendbuf, SEND, stream, outgoing[1])
        sent.ready()
        received.ready()
        call(self, sent.message, received.message, *rest)
        received.deliver()
        drive_abandoned()


class Neighbours(Collectives):
    __slots__ = ()

    def Neighbor_alltoallw(self: Any, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Exchange blocks of different datatypes with the neighbours, in any memory."""
        sources, destinations = self.inoutedges
        if MPI.PROC_NULL in sources and not is_plain(recvbuf, self._order):
            # Nothing comes from beyond the edge, so nothing may be unpacked there.
            buffer, counts, displacements, types = typed_items(recvbuf)
            missing = {i for i, source in enumerate(sources) if source == MPI.PROC_NULL}
            counts = [0 if i in missing else count for i, count in enumerate(counts)]
            recvbuf = [buffer, counts, displacements, types]
        outgoing, incoming = (typed, len(destinations)), (typed, len(sources))
        self._exchange(
            MPI.Topocomm.Neighbor_alltoallw, sendbuf, outgoing, recvbuf, incoming, stream
        )


def in_place(message: Any) -> bool:
    if isinstance(message, list | tuple):  # as C codes write it, with a count and a type
        return bool(message) and message[0] is MPI.IN_PLACE
    return message is None or message is MPI.IN_PLACE  # mpi4py takes either


def _peers(comm: Any) -> int:
    peers: int = comm.Get_remote_size() if isinstance(comm, MPI.Intercomm) else comm.Get_size()
    return peers


def _is_root(comm: Any, root: int) -> bool:
    return bool(root == (MPI.ROOT if isinstance(comm, MPI.Intercomm) else comm.Get_rank()))


def _roles(comm: Any, root: int, form: Form) -> tuple[Use, Use]:
    """How this rank uses the side that each member has, and the side that only the root has."""
    is_member = not isinstance(comm, MPI.Intercomm) or root not in (MPI.ROOT, MPI.PROC_NULL)
    return ONE if is_member else None, (form, _peers(comm)) if _is_root(comm, root) else None
