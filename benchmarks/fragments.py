"""The large layouts packed fragment by fragment, beside one whole pack. Launches count too."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import convertor

from .case import Case
from .layouts import LAYOUTS
from .timing import Row, finished, wall_times

FRAGMENT_BYTES = 16 << 20


def fragments(xp: Any) -> Iterator[Row]:
    for layout in LAYOUTS:
        case = Case(xp, layout)
        if case.region.size <= FRAGMENT_BYTES:
            continue
        # The first fragment is one element long, so the others are no better aligned than that.
        step = FRAGMENT_BYTES // case.packed.itemsize
        parts = xp.split(case.packed, list(range(1, len(case.packed), step)))
        cursor = convertor.Convertor(case.region)
        pack = partial(_through, cursor, cursor.pack, parts)
        case.check("fragments", pack, partial(_through, cursor, cursor.unpack, parts))
        times = wall_times({"ours": finished(xp, pack), "whole": finished(xp, case.ours[0])})
        yield Row(layout.name, "pack", case.region.size, times)


def _through(cursor: convertor.Convertor, move: Any, parts: list[Any]) -> None:
    cursor.position = 0
    for part in parts:
        move(part)
