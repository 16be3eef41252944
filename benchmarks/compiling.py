"""What the first use of a datatype costs: building it, compiling it and packing it once."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np

import convertor
import datatypes as dt

from .timing import Row, finished

BLOCKS = 1_000_000


def compiling(xp: Any) -> Iterator[Row]:
    lengths = np.random.default_rng(0).integers(1, 4, BLOCKS)
    starts = np.cumsum(2 * lengths + 1)
    buffer = xp.zeros(starts[-1] + 4, "f8")

    def members() -> dt.Datatype:
        types = [dt.vector(2 + i % 7, 1 + i % 11, 12 + i % 13, dt.SHORT) for i in range(1000)]
        return dt.struct([1] * 1000, 512 * np.arange(1000), types)

    builders: dict[str, Callable[[], dt.Datatype]] = {
        "1M equal blocks": lambda: dt.indexed_block(1, starts, dt.DOUBLE),
        "1M ragged": lambda: dt.indexed(lengths, starts, dt.DOUBLE),
        "1000 members": members,
    }
    for name, build in builders.items():
        samples = [_seconds(lambda b=build: convertor.Region(buffer, b(), 1)) for _ in range(7)]
        region = convertor.Region(buffer, build(), 1)
        with TemporaryDirectory() as empty, mock.patch.dict(os.environ, CUPY_CACHE_DIR=empty):
            first = _seconds(finished(xp, lambda r=region: convertor.pack(r)))
        times = {"region": 1e6 * statistics.median(samples), "first pack": 1e6 * first}
        yield Row(name, "", region.size, times)


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
