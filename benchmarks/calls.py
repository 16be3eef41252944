"""What one call costs the host, on tiny-column."""

from collections.abc import Iterator
from typing import Any

import convertor

from .timing import Row, noise, wall_times


def calls(xp: Any) -> Iterator[Row]:
    array, out = noise(xp, (128, 128), "f8"), xp.empty(128)
    region = convertor.Region(array[:, 1])
    packs = {
        "ours, prepared": lambda: convertor.pack(region, out),
        "ours, fresh view": lambda: convertor.pack(array[:, 1], out),
        "copyto": lambda: xp.copyto(out, array[:, 1]),
    }
    unpacks = {
        "ours, prepared": lambda: convertor.unpack(out, region),
        "ours, fresh view": lambda: convertor.unpack(out, array[:, 1]),
        "copyto": lambda: xp.copyto(array[:, 1], out),
    }
    for operation, contenders in ("pack", packs), ("unpack", unpacks):
        yield Row("tiny-column", operation, out.nbytes, wall_times(contenders, rounds=25))
