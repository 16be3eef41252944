"""`copy` between two arrays of one layout, beside assignment."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor

from .layouts import LAYOUTS
from .timing import Row, device_times, host_times, noise

# The layouts of 100 MiB or more, each as the views that a user would assign.
VIEWS = {
    "interior": lambda a: [a[1:-1, 1:-1, 1:-1]],
    "fft-pencil": lambda a: [a[:, :, 128:256]],
    "transpose": lambda a: [a.T],
    "block-cyclic": lambda a: [a.reshape(128, 2, 32, 128, 2, 32)[:, 1, :, :, 1, :]],
    "record-fields": lambda a: [a[:, :6], a[:, 12]],
}


def copies(xp: Any) -> Iterator[Row]:
    for layout in (each for each in LAYOUTS if each.name in VIEWS):
        source = noise(xp, *layout.base)
        target, wanted = xp.zeros_like(source), xp.zeros_like(source)
        views, datatype = VIEWS[layout.name], layout.datatype(MPI)
        regions = [convertor.Region(array, datatype, layout.count) for array in (target, source)]
        ours = partial(convertor.copy, *regions)
        theirs = partial(_assign, list(zip(views(wanted), views(source), strict=True)))
        ours(), theirs()
        if not xp.array_equal(target, wanted):
            raise SystemExit(f"wrong bytes for {layout.name}")
        calls = {"ours": ours, xp.__name__: theirs}
        times = host_times(calls) if xp is np else device_times(xp, calls)
        yield Row(layout.name, "copy", regions[0].size, times)


def _assign(pairs: list[tuple[Any, Any]]) -> None:
    for target, source in pairs:
        target[...] = source
