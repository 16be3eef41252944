"""A million different types and regions, made and dropped."""

import gc
import time
from collections.abc import Iterator
from typing import Any

import convertor
import datatypes as dt

from .steady import resident
from .timing import Row

COUNT, WARM = 1_000_000, 20_000


def churn(xp: Any) -> Iterator[Row]:
    array = xp.zeros(2 * (COUNT + WARM), "u1")

    def make(numbers: range) -> int:
        for i in numbers:
            convertor.Region(array, dt.vector(2, 1, i, dt.BYTE), 1)
            convertor.Region(array[: 2 * i : 2])
        gc.collect()
        return resident()

    before, start = make(range(2, WARM)), time.perf_counter()
    grown = make(range(WARM, WARM + COUNT)) - before
    times = {"ours": 1e6 * (time.perf_counter() - start) / COUNT}
    yield Row("a type, 2 regions", "", 0, times, f"memory grew by {grown / 1024:.0f} KiB in all")
