"""A pack of a view whose shape was never seen, and whether such views make the caches grow."""

import gc
import time
from collections.abc import Callable, Iterator
from typing import Any

import convertor

from .steady import resident
from .timing import Row

WARM, COUNT = 5_000, 40_000


def new_shapes(xp: Any) -> Iterator[Row]:
    memory, out = xp.zeros(64 * (WARM + COUNT + 64)), xp.empty(1 << 12)
    records = memory.view("f8,i4,i4") if xp.__name__ == "numpy" else None

    def box(n: int) -> Any:
        return memory[: 36 * (n + 8)].reshape(6, 6, -1)[1:-1, 1:-1, 1 : 2 + n % 5]

    messages: dict[str, Callable[[int], Any]] = {
        "column": lambda n: memory[:: n + 2][: 8 + n % 24],
        "box": box,
        "transposed box": lambda n: box(n).T,
    }
    if records is not None:
        messages["records"] = lambda n: records[:: n + 2][: 8 + n % 16]
    for case, view in messages.items():
        _each([view(n) for n in range(WARM)], out)
        gc.collect()
        before, fresh = resident(), 0.0
        for start in range(WARM, WARM + COUNT, WARM):
            fresh += _each([view(n) for n in range(start, start + WARM)], out) * WARM / COUNT
        gc.collect()
        note = f"{COUNT} shapes grew the process by {(resident() - before) >> 10} KiB"
        yield Row(
            case, "pack", 0, {"never seen": fresh, "seen": _each([view(1)] * WARM, out)}, note
        )


def _each(views: list[Any], out: Any) -> float:
    start = time.perf_counter()
    for view in views:
        convertor.pack(view, out)
    return 1e6 * (time.perf_counter() - start) / len(views)
