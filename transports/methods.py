"""The table of collectives, and the methods that are built from it."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .core import collective
from .core.collective import Completes
from .core.forms import Form


class Method(NamedTuple):
    """A method of mpi4py's, and the form of each of its buffers."""

    name: str
    send: Form
    recv: Form
    rooted: bool = False
    completes: Completes = Completes.ON_RETURN


BLOCKING = [
    Method("Bcast", Form.WHOLE, Form.WHOLE, rooted=True),
    Method("Gather", Form.WHOLE, Form.BLOCK, rooted=True),
    Method("Gatherv", Form.WHOLE, Form.V, rooted=True),
    Method("Scatter", Form.BLOCK, Form.WHOLE, rooted=True),
    Method("Scatterv", Form.V, Form.WHOLE, rooted=True),
    Method("Allgather", Form.WHOLE, Form.BLOCK),
    Method("Allgatherv", Form.WHOLE, Form.V),
    Method("Alltoall", Form.BLOCK, Form.BLOCK),
    Method("Alltoallv", Form.V, Form.V),
    Method("Alltoallw", Form.W, Form.W),
    Method("Reduce", Form.REDUCTION, Form.REDUCTION, rooted=True),
    Method("Allreduce", Form.REDUCTION, Form.REDUCTION),
    Method("Reduce_scatter", Form.REDUCTION, Form.REDUCTION),
    Method("Reduce_scatter_block", Form.REDUCTION_BLOCK, Form.REDUCTION),
    Method("Scan", Form.REDUCTION, Form.REDUCTION),
    Method("Exscan", Form.REDUCTION, Form.REDUCTION),
    Method("Neighbor_allgather", Form.WHOLE, Form.BLOCK),
    Method("Neighbor_allgatherv", Form.WHOLE, Form.V),
    Method("Neighbor_alltoall", Form.BLOCK, Form.BLOCK),
    Method("Neighbor_alltoallv", Form.V, Form.V),
    Method("Neighbor_alltoallw", Form.W, Form.W),
]
METHODS = [
    *BLOCKING,
    *(row._replace(name=f"I{row.name.lower()}", completes=Completes.AT_WAIT) for row in BLOCKING),
    *(
        row._replace(name=f"{row.name}_init", completes=Completes.AFTER_EACH_START)
        for row in BLOCKING
    ),
]
STREAM = inspect.Parameter("stream", inspect.Parameter.KEYWORD_ONLY, default=None)


def like(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Any:
    """`ours`, with the name and the help of mpi4py's method."""
    ours.__name__, ours.__qualname__ = theirs.__name__, theirs.__qualname__
    ours.__doc__ = theirs.__doc__
    return ours


def collectives(base: type) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Our method for each row that a class of mpi4py's has, by name."""
    for row in METHODS:
        if theirs := getattr(base, row.name, None):
            signature = inspect.signature(theirs)
            ours: Any = like(theirs, collective.method(row, theirs, list(signature.parameters)))
            ours.__signature__ = signature.replace(
                parameters=[*signature.parameters.values(), STREAM]
            )
            yield row.name, ours
