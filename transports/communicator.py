"""mpi4py's communicators, taking any message."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np
from mpi4py import MPI
from mpi4py.MPI import Comm

from convertor.awareness import is_cuda_aware
from convertor.messages.orders import as_order

from . import point_to_point as p2p
from .core.argument import Options
from .core.transfer import progressing
from .methods import collectives, like

Kind = TypeVar("Kind", bound="Communicator")

# The methods that return a new communicator without keeping the class.
DERIVING = [
    "Accept", "Connect", "Create", "Create_cart", "Create_dist_graph",
    "Create_dist_graph_adjacent", "Create_graph", "Create_group", "Create_intercomm", "Merge",
    "Shrink", "Spawn", "Spawn_multiple", "Split", "Split_type", "Sub",
]  # fmt: skip
OTHER_JOBS = "Accept", "Connect", "Spawn", "Spawn_multiple"
# The other methods by which a program can learn that a peer has sent something.
INFORMING = [
    "Agree", "Barrier", "Clone", "Dup", "Dup_with_info", "Iagree", "Ibarrier", "Iprobe", "Probe",
    "allgather", "allreduce", "alltoall", "barrier", "bcast", "exscan", "gather", "improbe",
    "iprobe", "irecv", "issend", "mprobe", "neighbor_allgather", "neighbor_alltoall", "probe",
    "recv", "reduce", "scan", "scatter", "sendrecv", "ssend",
]  # fmt: skip

if TYPE_CHECKING:
    Wrapped = Comm
else:  # `_subclass` adds the real base
    Wrapped = object


class Communicator(Wrapped):
    """The type of every wrapped communicator, which is also an instance of the class it wraps."""

    # A class attribute, because `Dup` keeps the class but not instance attributes.
    _options: ClassVar[Options]

    Send = like(Comm.Send, p2p.blocking_send(Comm.Send))
    Ssend = like(Comm.Ssend, p2p.blocking_send(Comm.Ssend))
    Bsend = like(Comm.Bsend, p2p.blocking_send(Comm.Bsend))
    Rsend = like(Comm.Rsend, p2p.blocking_send(Comm.Rsend))
    Isend = like(Comm.Isend, p2p.immediate_send(Comm.Isend))
    Issend = like(Comm.Issend, p2p.immediate_send(Comm.Issend))
    Ibsend = like(Comm.Ibsend, p2p.immediate_send(Comm.Ibsend))
    Irsend = like(Comm.Irsend, p2p.immediate_send(Comm.Irsend))
    Send_init = like(Comm.Send_init, p2p.persistent_send(Comm.Send_init))
    Ssend_init = like(Comm.Ssend_init, p2p.persistent_send(Comm.Ssend_init))
    Bsend_init = like(Comm.Bsend_init, p2p.persistent_send(Comm.Bsend_init))
    Rsend_init = like(Comm.Rsend_init, p2p.persistent_send(Comm.Rsend_init))
    Recv = p2p.Recv
    Irecv = p2p.Irecv  # type: ignore[assignment]
    Recv_init = p2p.Recv_init  # type: ignore[assignment]
    Sendrecv = p2p.Sendrecv
    Sendrecv_replace = p2p.Sendrecv_replace
    Isendrecv = p2p.Isendrecv  # type: ignore[assignment]
    Isendrecv_replace = p2p.Isendrecv_replace  # type: ignore[assignment]
    Psend_init = p2p.Psend_init  # type: ignore[assignment]
    Precv_init = p2p.Precv_init  # type: ignore[assignment]
    Mprobe = p2p.Mprobe
    Improbe = p2p.Improbe

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrapped, (_recast(self, _base(self)), self._options.gpu_aware, self._options.order)


def wrap(comm: Comm, *, gpu_aware: bool | None = None, order: str | None = None) -> Communicator:
    """`comm`, taking any message. The call is local, and the peers may be plain mpi4py or C.

    Device messages are staged through pinned memory unless MPI is known to be CUDA-aware, or
    `gpu_aware` says that it is. An array's elements travel in `order`: "C", "F", or "K" for the
    order in memory. Without one, an array whose axes do not lie in C order is refused. A
    communicator that is wrapped already keeps the options that are not given.
    """
    if not isinstance(comm, Comm):
        raise TypeError(f"comm must be an mpi4py communicator, got {type(comm).__name__}")
    if not comm:
        raise ValueError("comm is COMM_NULL: it was freed, or this rank is not part of it")
    if not (gpu_aware is None or isinstance(gpu_aware, int | np.bool_)):
        raise TypeError(f"gpu_aware must be True, False or None, got {gpu_aware!r}")
    order = None if order is None else as_order(order)
    if isinstance(comm, Communicator):
        gpu_aware = comm._options.gpu_aware if gpu_aware is None else gpu_aware
        return as_kind(comm, _kind(comm), bool(gpu_aware), order or comm._options.order)
    return _wrapped(comm, is_cuda_aware() if gpu_aware is None else bool(gpu_aware), order)


def _wrapped(comm: Comm, gpu_aware: bool, order: str | None) -> Communicator:
    """Stored pickles call this by name."""
    return as_kind(comm, Communicator, gpu_aware, order)


def as_kind(comm: Comm, kind: type[Kind], gpu_aware: bool, order: str | None) -> Kind:
    """The same communicator, as a `Communicator` or a subclass with these options."""
    subclass = _subclass(cast("type", kind), _base(comm), gpu_aware, order)
    return cast("Kind", _recast(comm, subclass))


def _kind(comm: Communicator) -> type[Communicator]:
    kinds: tuple[Any, ...] = type(comm).__mro__
    return cast("type[Communicator]", next(k for k in kinds if not issubclass(k, Comm)))


def _base(comm: Comm) -> Any:
    kinds = type(comm).__mro__
    return next(k for k in kinds if issubclass(k, Comm) and not issubclass(k, Communicator))


def _recast(comm: Comm, kind: Any) -> Any:
    """The same communicator as another class, whatever arguments a user's subclass asks for."""
    builtin = kind
    while builtin.__module__ != MPI.__name__:
        builtin = builtin.__base__
    copy = builtin.__new__(kind, comm)
    getattr(copy, "__dict__", {}).update(getattr(comm, "__dict__", {}))
    return copy


@cache
def _subclass(kind: type, base: type, gpu_aware: bool, order: str | None) -> type:
    members = _members(base) | {"_options": Options(gpu_aware, order), "__module__": __package__}
    return type(base.__name__, (kind, base), members)


@cache
def _members(base: type) -> dict[str, Any]:
    """The methods that only some of mpi4py's classes have, or that a subclass may have changed."""
    members = dict(collectives(base))
    for name in [*INFORMING, *DERIVING]:
        if theirs := getattr(base, name, None):
            ours = _deriving(theirs) if name in DERIVING else theirs
            members[name] = wraps(theirs)(progressing(ours))
    return members


def _deriving(method: Callable[..., Comm]) -> Callable[..., Any]:
    def derive(self: Communicator, *arguments: Any, **keywords: Any) -> Comm:
        comm, options = method(self, *arguments, **keywords), self._options
        # Those from outside the job may not use this library, so they are only wrapped.
        kind = Communicator if method.__name__ in OTHER_JOBS else _kind(self)
        return as_kind(comm, kind, options.gpu_aware, options.order) if comm else comm

    return derive
