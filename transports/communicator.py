"""mpi4py's communicators, taking any message."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from mpi4py import MPI

from convertor.awareness import is_cuda_aware
from datatypes.arguments import choice
from datatypes.grids import ORDERS

from .collectives import Collectives, Neighbours
from .options import Options, settled
from .plain import is_on_device
from .point_to_point import PointToPoint

Kind = TypeVar("Kind")

# The methods that return a new communicator without keeping the class.
DERIVING = [
    "Accept", "Connect", "Create", "Create_cart", "Create_dist_graph",
    "Create_dist_graph_adjacent", "Create_graph", "Create_group", "Create_intercomm", "Merge",
    "Shrink", "Spawn", "Spawn_multiple", "Split", "Split_type", "Sub",
]  # fmt: skip


if TYPE_CHECKING:
    Wrapped = MPI.Comm
else:  # `_subclass` adds the real base
    Wrapped = object


class Communicator(PointToPoint, Collectives, Wrapped):  # type: ignore[misc]
    """What every wrapped communicator is, besides an instance of the class that it wraps."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrapped, (recast(self, _base(self)), self._gpu_aware, self._order)

    def _with(self, gpu_aware: bool, order: str) -> Communicator:
        """The same communicator with other options."""
        return _wrapped(self, gpu_aware, order)


def wrap(comm: MPI.Comm, *, gpu_aware: bool | None = None, order: str = "C") -> Communicator:
    """`comm`, taking any message. The call is local, and the peers may be plain mpi4py or C.

    Device messages are staged through pinned memory unless MPI is known to be CUDA-aware, or
    `gpu_aware` says that it is. The elements of a bare array travel in `order`, "C" or "F".
    """
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, got {type(comm).__name__}")
    if not comm:
        raise ValueError("comm is COMM_NULL: it was freed, or this rank is not part of it")
    if not (gpu_aware is None or isinstance(gpu_aware, int | np.bool_)):
        raise TypeError(f"gpu_aware must be True, False or None, got {gpu_aware!r}")
    aware = is_cuda_aware() if gpu_aware is None else bool(gpu_aware)
    order = choice("order", order, ORDERS)
    return (
        comm._with(aware, order) if isinstance(comm, Communicator) else _wrapped(comm, aware, order)
    )


def _base(comm: MPI.Comm) -> Any:
    kinds = type(comm).__mro__
    return next(k for k in kinds if issubclass(k, MPI.Comm) and not issubclass(k, Options))


def _wrapped(comm: MPI.Comm, gpu_aware: bool, order: str) -> Communicator:
    """Stored pickles call this by name."""
    return recast(comm, wrapped_class(comm, gpu_aware, order))


def wrapped_class(comm: MPI.Comm, gpu_aware: bool, order: str) -> type[Communicator]:
    return _subclass(_base(comm), gpu_aware, order)


def recast(comm: MPI.Comm, kind: type[Kind]) -> Kind:
    """The same communicator as another class, whatever arguments a user's subclass asks for."""
    builtin: Any = kind
    while builtin.__module__ != MPI.__name__:
        builtin = builtin.__base__
    copy: Kind = builtin.__new__(kind, comm)
    getattr(copy, "__dict__", {}).update(getattr(comm, "__dict__", {}))
    return copy


@cache
def _subclass(base: type[MPI.Comm], gpu_aware: bool, order: str) -> type[Communicator]:
    bases: list[type] = [Communicator, base]
    if issubclass(base, MPI.Topocomm):
        bases.insert(0, Neighbours)
    members = {name: _deriving(getattr(base, name)) for name in DERIVING if hasattr(base, name)}
    for name in dir(base):
        method = getattr(base, name)
        uncovered = not any(name in vars(kind) for kind in (PointToPoint, Collectives, Neighbours))
        if uncovered and not gpu_aware and _takes_buffers(name, method):
            members[name] = _refusing_devices(method)
    options = settled(gpu_aware, order) | {"__module__": __package__}
    return cast("type[Communicator]", type(base.__name__, tuple(bases), members | options))


def _deriving(method: Callable[..., MPI.Comm]) -> Callable[..., Any]:
    @wraps(method)
    def derive(self: Communicator, *arguments: Any, **keywords: Any) -> MPI.Comm:
        comm = method(self, *arguments, **keywords)
        return _wrapped(comm, self._gpu_aware, self._order) if comm else comm

    return derive


def _takes_buffers(name: str, method: object) -> bool:
    signature = (method.__doc__ or "").partition("\n")[0]
    return name[0].isupper() and callable(method) and "buf:" in signature


def _refusing_devices(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(self: Communicator, *arguments: Any, **keywords: Any) -> Any:
        if any(map(is_on_device, (*arguments, *keywords.values()))):
            raise BufferError(
                f"{method.__name__} cannot take device memory, since this MPI is not CUDA-aware "
                "and wrap does not stage that call; copy the array to the host first"
            )
        return method(self, *arguments, **keywords)

    return guarded
