"""Layouts beyond the twelve: other dtypes, alignments and shapes, and every length of run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .layouts import Layout, through_index, through_view

SWEEP_BYTES = 64 << 20


def of_view(name: str, shape: tuple[int, ...], dtype: str, view: Callable[[Any], Any]) -> Layout:
    def datatype(MPI: Any) -> Any:
        base = np.empty(shape, dtype)  # never touched
        seen = view(base)
        item = MPI.Datatype.fromcode(base.dtype.char)
        for count, stride in zip(seen.shape[::-1], seen.strides[::-1], strict=True):
            contiguous = stride == item.size == item.extent and not item.lb
            item = (
                item.Create_contiguous(count)
                if contiguous
                else item.Create_hvector(count, 1, stride)
            )
        return item.Create_hindexed_block(1, [seen.ctypes.data - base.ctypes.data])

    return Layout(name, (shape, dtype), datatype, through_view(view))


def _blocks() -> tuple[Any, Any]:
    lengths = np.random.default_rng(2).integers(1, 16, 1 << 20)
    return lengths, np.cumsum(2 * lengths) - lengths


def _elements() -> Any:
    lengths, starts = _blocks()
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def _shuffled() -> Any:
    return np.random.default_rng(3).permutation(16 << 20)[: 4 << 20]


SHAPES = [
    of_view("transpose-u1", (8000, 8200), "u1", lambda a: a.T),
    of_view("transpose-f4", (4001, 4099), "f4", lambda a: a.T),
    of_view("transpose-c16", (2048, 2048), "c16", lambda a: a.T),
    of_view("transpose-3d", (200, 210, 220), "f8", lambda a: a.transpose(2, 1, 0)),
    of_view("swap-outer", (400, 410, 48), "f8", lambda a: a.transpose(1, 0, 2)),
    of_view("to-planes", (2000, 3000, 3), "f4", lambda a: a.transpose(2, 0, 1)),
    of_view("from-planes", (3, 2000, 3000), "f4", lambda a: a.transpose(1, 2, 0)),
    of_view("reversed", (16 << 20,), "f4", lambda a: a[::-1]),
    of_view("every-other-i2", (4000, 16000), "i2", lambda a: a[:, 1::2]),
    of_view("rgb-of-rgba", (4000, 5000, 4), "u1", lambda a: a[:, :, :3]),
    of_view("odd-crop", (8003, 8005), "u1", lambda a: a[1:-2, 3:-5]),
    of_view("short-rows", (300, 1000, 64), "f4", lambda a: a[:, ::2, 1:41:2]),
    of_view("in-cache", (66, 66, 66), "f8", lambda a: a[1:-1, 1:-1, 1:-1]),
    Layout(
        "short-ragged",
        ((17 << 20,), "f8"),
        lambda MPI: MPI.DOUBLE.Create_indexed(*(each.tolist() for each in _blocks())),
        through_index(_elements, 1),
    ),
    Layout(
        "shuffled",
        ((16 << 20,), "f4"),
        lambda MPI: MPI.FLOAT.Create_indexed_block(1, _shuffled().tolist()),
        through_index(_shuffled, 1),
    ),
]


def _runs(length: int) -> Layout:
    """Runs of `length` bytes and gaps as long, in the widest dtype that fits."""
    size = min(length, 8)
    shape = (SWEEP_BYTES // length, 2, length // size)
    return of_view(f"runs of {length}", shape, f"u{size}", lambda a: a[:, 0])


SWEEP = [_runs(1 << power) for power in [*range(12), 12, 14, 16, 18, 20]]
