"""Layouts packed and unpacked, by us and by each peer."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from mpi4py import MPI

import datatypes as dt
from convertor.awareness import is_gpu_aware

from .case import Case
from .layouts import Layout
from .other_mpi import OtherMPI
from .timing import CONTIGUOUS, OPERATIONS, Call, Row, device_times, host_times

# On a GPU, MPI_Pack takes over 10 us a segment. It runs once, and only on layouts up to this many.
MOST_SEGMENTS_FOR_MPI = 300_000

Pair = tuple[Call, Call]  # a pack and an unpack


def compare(layouts: Sequence[Layout], xp: Any, others: Sequence[OtherMPI]) -> Iterator[Row]:
    mpi = MPI.get_vendor()[0]
    for layout in layouts:
        case = Case(xp, layout)
        contenders = {"ours": case.ours, xp.__name__: case.by_hand}
        once = {}
        if xp is np:
            contenders[mpi] = case.mpi
        elif is_gpu_aware("cuda") and _has_few_segments(case):
            once[mpi] = case.check(mpi, *case.mpi)
        for name, calls in contenders.items():
            case.check(name, *calls)

        for i, operation in enumerate(OPERATIONS):
            calls = {CONTIGUOUS: case.contiguous_copy()} | {
                name: c[i] for name, c in contenders.items()
            }
            if xp is np:
                remote = {other.name: partial(other.sample, layout.name, i) for other in others}
                times = host_times(calls, remote)
            else:
                times = device_times(xp, calls)
            times |= {name: pair[i] for name, pair in once.items()}
            yield Row(layout.name, operation, case.region.size, times)


def both_ways(xp: Any, name: str, nbytes: int, ways: dict[str, Pair]) -> Iterator[Row]:
    for i, operation in enumerate(OPERATIONS):
        calls = {way: pair[i] for way, pair in ways.items()}
        yield Row(
            name, operation, nbytes, host_times(calls) if xp is np else device_times(xp, calls)
        )


def _has_few_segments(case: Case) -> bool:
    segments = dt.from_mpi(case.whole).segments()
    return next(islice(segments, MOST_SEGMENTS_FOR_MPI, None), None) is None
