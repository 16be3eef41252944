"""Every method of mpi4py's that takes a buffer, as a row of one table."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from mpi4py import MPI

from ..core.collective import Completes
from ..core.forms import Form

WHOLE, BLOCK, V, W, TYPED = Form.WHOLE, Form.BLOCK, Form.V, Form.W, Form.TYPED
REDUCTION, MEMORY = Form.REDUCTION, Form.MEMORY


class Method(NamedTuple):
    """A method of mpi4py's, and the form of the buffers that it sends and receives."""

    name: str
    send: Form | None
    recv: Form | None
    rooted: bool = False
    completes: Completes = Completes.ON_RETURN


def _immediate(rows: list[Method], prefix: str = "I") -> list[Method]:
    return [r._replace(name=prefix + r.name.lower(), completes=Completes.AT_WAIT) for r in rows]


def _suffixed(rows: list[Method], suffix: str, completes: Completes) -> list[Method]:
    return [row._replace(name=row.name + suffix, completes=completes) for row in rows]


def _in_all_forms(rows: list[Method]) -> list[Method]:
    return [*rows, *_immediate(rows), *_suffixed(rows, "_init", Completes.AFTER_EACH_START)]


_RECV = [Method("Recv", None, WHOLE)]
_EXCHANGES = [Method(name, WHOLE, WHOLE) for name in ("Sendrecv", "Sendrecv_replace")]
SENDS = _in_all_forms([Method(name, WHOLE, None) for name in ("Send", "Ssend", "Bsend", "Rsend")])
POINT_TO_POINT = [
    *SENDS,
    *_in_all_forms(_RECV),
    *_EXCHANGES,
    *_immediate(_EXCHANGES),
    Method("Psend_init", BLOCK, None, completes=Completes.FOR_EACH_PARTITION),
    Method("Precv_init", None, BLOCK, completes=Completes.FOR_EACH_PARTITION),
]
COLLECTIVES = _in_all_forms(
    [
        Method("Bcast", WHOLE, WHOLE, rooted=True),
        Method("Gather", WHOLE, BLOCK, rooted=True),
        Method("Gatherv", WHOLE, V, rooted=True),
        Method("Scatter", BLOCK, WHOLE, rooted=True),
        Method("Scatterv", V, WHOLE, rooted=True),
        Method("Allgather", WHOLE, BLOCK),
        Method("Allgatherv", WHOLE, V),
        Method("Alltoall", BLOCK, BLOCK),
        Method("Alltoallv", V, V),
        Method("Alltoallw", W, W),
        Method("Reduce", REDUCTION, REDUCTION, rooted=True),
        Method("Allreduce", REDUCTION, REDUCTION),
        Method("Reduce_scatter", REDUCTION, REDUCTION),
        Method("Reduce_scatter_block", Form.REDUCTION_BLOCK, REDUCTION),
        Method("Scan", REDUCTION, REDUCTION),
        Method("Exscan", REDUCTION, REDUCTION),
        Method("Neighbor_allgather", WHOLE, BLOCK),
        Method("Neighbor_allgatherv", WHOLE, V),
        Method("Neighbor_alltoall", BLOCK, BLOCK),
        Method("Neighbor_alltoallv", V, V),
        Method("Neighbor_alltoallw", W, W),
    ]
)

_ONE_SIDED = [
    Method("Put", TYPED, None, completes=Completes.AT_SYNCHRONIZATION),
    Method("Get", None, TYPED, completes=Completes.AT_SYNCHRONIZATION),
    Method("Accumulate", REDUCTION, None, completes=Completes.AT_SYNCHRONIZATION),
    Method("Get_accumulate", REDUCTION, REDUCTION, completes=Completes.AT_SYNCHRONIZATION),
    Method("Fetch_and_op", REDUCTION, REDUCTION, completes=Completes.AT_SYNCHRONIZATION),
    Method("Compare_and_swap", TYPED, TYPED, completes=Completes.AT_SYNCHRONIZATION),
]


def _accesses(*suffixes: str) -> list[Method]:
    reads = [Method(f"Read{suffix}", None, TYPED) for suffix in suffixes]
    return [*reads, *(Method(f"Write{suffix}", TYPED, None) for suffix in suffixes)]


_SPLIT = _accesses("_all", "_at_all", "_ordered")

TABLE: dict[type, list[Method]] = {
    MPI.Comm: [
        *POINT_TO_POINT,
        *COLLECTIVES,
        *(Method(name, MEMORY, MEMORY) for name in ("Attach_buffer", "Iagree")),
    ],
    MPI.Message: [*_RECV, *_immediate(_RECV)],
    MPI.Win: [
        *_ONE_SIDED,
        *_immediate(_ONE_SIDED[:4], "R"),
        *(Method(name, MEMORY, MEMORY) for name in ("Create", "Attach", "Detach")),
    ],
    MPI.File: [
        *_accesses("", "_at", "_all", "_at_all", "_shared", "_ordered"),
        *_immediate(_accesses("", "_at", "_all", "_at_all", "_shared")),
        *_suffixed(_SPLIT, "_begin", Completes.AT_END),
        *_suffixed(_SPLIT, "_end", Completes.AT_END),
    ],
}

ON_MESSAGES = """
A buffer may be any message, in host or device memory: an array or a view with
any strides; a list such as [buffer, count, type]; or a Region, take or concat
from `convertor`. Its elements travel in the order that `wrap` was given.
`stream` is the GPU stream to follow, by default the array library's current one.
"""
ON_BLOCKS = "The side with a block for each rank also takes a list of one message for each.\n"


def rows_of(base: type) -> Iterator[tuple[Method, Callable[..., Any]]]:
    """Each row that a class has, and its method there."""
    for owner, rows in TABLE.items():
        if issubclass(base, owner):
            yield from ((row, getattr(base, row.name)) for row in rows if hasattr(base, row.name))


@cache  # the receives are one function for all classes, whose help must not grow with each
def described(row: Method, theirs: Callable[..., Any], ours: Any) -> Any:
    """`ours`, with the name, the parameters and the help of mpi4py's method, and its own."""
    signature = inspect.signature(theirs)
    keywords = [p for p in inspect.signature(ours).parameters.values() if p.kind is p.KEYWORD_ONLY]
    bare = [p.replace(annotation=p.empty) for p in [*signature.parameters.values(), *keywords]]
    ours.__signature__ = inspect.Signature(bare)
    ours.__name__, ours.__qualname__ = theirs.__name__, theirs.__qualname__
    summary = (inspect.getdoc(theirs) or "").partition("\n\n")[2].strip()
    own = inspect.getdoc(ours) or summary
    ours.__doc__ = f"{own}\n{ON_MESSAGES}{ON_BLOCKS if {row.send, row.recv} & {V, W} else ''}"
    return ours
