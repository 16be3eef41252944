"""Each collective on views, beside the same call with copies by hand, on two ranks of the host.

The code by hand copies the sent view, receives into a new array, and assigns that to the view.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import transports

from .ranks import on_ranks, timed
from .timing import Call, Row, in_turns

SAMPLE_MICROSECONDS = 4000
ROUNDS = 9
# The receive buffer's elements, and its layout. The largest has 64 MiB.
CASES = [
    (8, "column", "f8"),
    (512, "interior", "f4"),
    (8192, "column", "i4"),
    (1 << 17, "column", "f8"),
    (1 << 20, "interior", "f8"),
    (1 << 23, "interior", "f8"),
]

world = MPI.COMM_WORLD


def collectives(xp: Any) -> Iterator[Row]:
    if xp is np:
        yield from on_ranks(2, __name__, xp)


def view(count: int, layout: str, dtype: str) -> Any:
    """Rows of a column of pairs, or of the interior of a plane, filled with small integers."""
    width = 1 if layout == "column" else 2 ** (count.bit_length() // 2)
    array = np.zeros((count // width, width + 1 if width == 1 else width + 2), dtype)
    inner = array[:, 1 : width + 1]
    inner[...] = (np.arange(count) % 61 + world.rank).reshape(inner.shape)
    return inner


def ways(comm: Any, plain: Any, name: str, a: Any, b: Any) -> tuple[Call, Call]:
    """A collective from `a` into `b`, on views and by hand."""
    half, root, counts = len(a) // 2, world.rank == 0, [a.size // 2] * 2
    kind = name.lower().removeprefix("i").removeprefix("neighbor_")
    source = a[:half] if "gather" in kind else a
    target = b[:half] if "scatter" in kind else b
    sends = root or kind not in ("bcast", "scatter", "scatterv")
    receives = root != (kind == "bcast") or kind not in ("bcast", "gather", "gatherv", "reduce")
    receives &= not (root and kind == "exscan")
    ours, theirs = (_completed(getattr(each, name), name) for each in (comm, plain))
    if kind == "bcast":
        copy_in = lambda: theirs(a.copy())  # noqa: E731
        return partial(ours, a if root else b), copy_in if root else partial(_into, theirs, b)

    def listed(array: Any, has_blocks: bool) -> Any:
        if has_blocks and kind == "alltoallw":
            return [
                array,
                counts,
                [0, array.nbytes // 2],
                [MPI.Datatype.fromcode(a.dtype.char)] * 2,
            ]
        return [array, counts] if has_blocks and kind.endswith("v") else array

    def by_hand() -> None:
        sent, arrived = source.copy() if sends else None, np.empty(target.shape, b.dtype)
        theirs(listed(sent, sends and "gather" not in kind), listed(arrived, "scatter" not in kind))
        if receives:
            target[...] = arrived

    if kind in ("gatherv", "alltoallw"):  # a view for each rank
        sent = source if kind == "gatherv" else [a[:half], a[half:]]
        return partial(ours, sent, [b[:half], b[half:]]), by_hand
    sent, arrived = listed(source, "gather" not in kind), listed(target, "scatter" not in kind)
    return partial(ours, sent, arrived), by_hand


def _into(bcast: Callable[..., None], target: Any) -> None:
    bcast(arrived := np.empty(target.shape, target.dtype))
    target[...] = arrived


def _completed(method: Any, name: str) -> Any:
    return (lambda *given: method(*given).Wait()) if name.startswith("I") else method


NAMES = [
    "Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv", "Alltoall",
    "Alltoallv", "Alltoallw", "Reduce", "Allreduce", "Reduce_scatter_block", "Scan", "Exscan",
    "Neighbor_alltoall", "Iallreduce", "Ialltoall",
]  # fmt: skip


def rows(xp: Any) -> Iterator[Row]:
    plain = world.Create_cart([2], [True])
    comm = transports.wrap(plain)
    for name in NAMES:
        for case in CASES:
            a, b = view(*case), view(*case)
            steps = dict(zip(("ours", "by hand"), ways(comm, plain, name, a, b), strict=True))
            results, samplers = [], {}
            for way, step in steps.items():
                b[...] = -1
                step()
                results.append(b.copy())
                repeats = int(np.clip(SAMPLE_MICROSECONDS / timed(np, step, 2), 2, 2000))
                samplers[way] = partial(timed, np, step, repeats)
            if not np.array_equal(*results):
                raise SystemExit(f"wrong bytes for {name} of {case}")
            times = in_turns(samplers, ROUNDS)
            note = "" if times["ours"] <= 1.1 * times["by hand"] + 1 else "over 1.1x + 1 us"
            yield Row(name[:15], f"{case[1][:3]} {case[2]}", b.nbytes, times, note)
