"""A file write of a field's interior, beside the write of its copy; and the memory it needs."""

import resource
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import transports

from .ranks import on_ranks, timed
from .timing import Row, in_turns

EDGES = 512, 16, 64, 256  # 1 GiB comes first, since a peak of memory never falls

world = MPI.COMM_WORLD


def files(xp: Any) -> Iterator[Row]:
    yield from on_ranks(2, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{world.bcast(folder)}/field"
        plain = MPI.File.Open(world, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
        for edge in EDGES:
            inner = xp.full((edge + 2,) * 3, 1.0 + world.rank)[1:-1, 1:-1, 1:-1]
            offset, steps, grown = world.rank * inner.nbytes, {}, {}
            for name in "Write_at", "Write_at_all":
                steps[name] = {
                    "ours": partial(getattr(transports.wrap(plain), name), offset, inner),
                    "by hand": partial(_write_copy, getattr(plain, name), offset, inner),
                }
                before = _peak()
                steps[name]["ours"]()
                grown[name] = world.allreduce(_peak() - before, MPI.MAX)
                plain.Read_at(offset + inner.nbytes - 8, last := np.zeros(1))
                if last != 1 + world.rank:
                    raise SystemExit(f"wrong bytes for {name} of {edge}^3")
            for name, ways in steps.items():
                repeats = max(1, (128 // edge) ** 3 // 4)
                times = in_turns({way: partial(timed, xp, ways[way], repeats) for way in ways}, 5)
                note = f"the peak of memory grew {grown[name]} MiB" if edge == EDGES[0] else ""
                yield Row(name, f"{edge}^3", inner.nbytes, times, note)
        plain.Close()
        world.Barrier()


def _write_copy(write: Any, offset: int, view: Any) -> None:
    copy = view.copy()
    write(offset, copy if isinstance(copy, np.ndarray) else copy.get())


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
