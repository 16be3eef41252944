"""`wrap`, and mpi4py's communicators that take any message."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.MPI import Comm

from convertor.messages.orders import as_order

from ..core import collective
from ..core.collective import Completes
from ..core.keeping import progressing
from ..core.neighbours import true_sides
from ..plans.listed import Exchange_init
from . import point_to_point as p2p
from .file import File
from .methods import COLLECTIVES, SENDS, Method, described, rows_of
from .window import Window, note_plain
from .wrapping import Wrapped, as_kind, base_of, kind_of, recast

# The methods that return a new communicator without keeping the class.
DERIVING = [
    "Accept", "Connect", "Create", "Create_cart", "Create_dist_graph",
    "Create_dist_graph_adjacent", "Create_graph", "Create_group", "Create_intercomm", "Merge",
    "Shrink", "Spawn", "Spawn_multiple", "Split", "Split_type", "Sub",
]  # fmt: skip
OTHER_JOBS = "Accept", "Connect", "Spawn", "Spawn_multiple"
# The other methods by which a program can learn that a peer has sent something.
INFORMING = [
    "Agree", "Barrier", "Clone", "Dup", "Dup_with_info", "Ibarrier", "Iprobe", "Probe",
    "allgather", "allreduce", "alltoall", "barrier", "bcast", "exscan", "gather", "improbe",
    "iprobe", "irecv", "issend", "mprobe", "neighbor_allgather", "neighbor_alltoall", "probe",
    "recv", "reduce", "scan", "scatter", "sendrecv", "ssend",
]  # fmt: skip

SENDING = {
    Completes.ON_RETURN: p2p.blocking_send,
    Completes.AT_WAIT: p2p.immediate_send,
    Completes.AFTER_EACH_START: p2p.persistent_send,
}


class Communicator(Wrapped):
    """The type of every wrapped communicator, which is also an instance of the class it wraps."""

    Mprobe, Improbe, Exchange_init = p2p.Mprobe, p2p.Improbe, Exchange_init

    @staticmethod
    def _method(row: Method, theirs: Callable[..., Any], names: list[str]) -> Any:
        if row in COLLECTIVES:
            return collective.method(row, theirs, names)
        if row in SENDS:
            return SENDING[row.completes](getattr(Comm, row.name))
        return getattr(p2p, row.name)

    @staticmethod
    def _others(base: type) -> Iterator[tuple[str, Callable[..., Any]]]:
        mended = p2p.object_receives(base) | {"neighbor_alltoall": _neighbor_alltoall(base)}
        for name in [*INFORMING, *DERIVING, "isend"]:
            if theirs := getattr(base, name, None):
                ours = _deriving(theirs) if name in DERIVING else mended.get(name, theirs)
                yield name, wraps(theirs)(progressing(ours))

    def __reduce__(self) -> tuple[Any, ...]:
        plain, options = recast(self, base_of(self)), self._options
        return from_pickle, (plain, options.gpu_aware, options.order)


KINDS: dict[type, type] = {Comm: Communicator, MPI.Win: Window, MPI.File: File}


def wrap(comm: Any, *, gpu_aware: bool | None = None, order: str | None = None) -> Any:
    """A communicator, a window or a file, taking any message. The call is local.

    Device messages are staged through pinned memory unless MPI is known to be GPU-aware, or
    `gpu_aware` says that it is. An array's elements travel in `order`: "C", "F", or "K" for the
    order in memory. Without one, an array whose axes do not lie in C order is refused. One that is
    wrapped already keeps the options that are not given.
    """
    theirs = next((each for each in KINDS if isinstance(comm, each)), None)
    if theirs is None:
        raise TypeError(
            f"comm must be an mpi4py communicator, window or file, got {type(comm).__name__}"
        )
    if not comm:
        null = theirs.__name__.upper()
        raise ValueError(f"comm is {null}_NULL: it was freed, or this rank is not part of it")
    if not (gpu_aware is None or isinstance(gpu_aware, int | np.bool_)):
        raise TypeError(f"gpu_aware must be True, False or None, got {gpu_aware!r}")
    kind, order = KINDS[theirs], None if order is None else as_order(order)
    if isinstance(comm, Wrapped):
        gpu_aware = comm._options.gpu_aware if gpu_aware is None else gpu_aware
        kind, order = kind_of(comm), order or comm._options.order
    elif isinstance(comm, MPI.Win):
        note_plain(comm)
    return as_kind(comm, kind, None if gpu_aware is None else bool(gpu_aware), order)


def from_pickle(comm: Comm, gpu_aware: bool | None, order: str | None) -> Any:
    """Stored pickles call this by name."""
    return as_kind(comm, Communicator, gpu_aware, order)


def _neighbor_alltoall(base: Any) -> Callable[..., list[Any]]:
    def neighbor_alltoall(self: Communicator, sendobj: Any) -> list[Any]:
        received: list[Any] = base.neighbor_alltoall(self, sendobj)
        return [received[side] for side in true_sides(self, "neighbor_alltoall")] or received

    return neighbor_alltoall


def _deriving(method: Callable[..., Comm]) -> Callable[..., Any]:
    def derive(self: Communicator, *arguments: Any, **keywords: Any) -> Any:
        comm, options = method(self, *arguments, **keywords), self._options
        # Those from outside the job may not use this library, so they are only wrapped.
        kind = Communicator if method.__name__ in OTHER_JOBS else kind_of(self)
        return as_kind(comm, kind, options.gpu_aware, options.order) if comm else comm

    return derive


for _row, _theirs in rows_of(MPI.Message):
    described(_row, _theirs, getattr(p2p.Message, _row.name))
