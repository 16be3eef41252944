"""Seeded random views, beside the array library and, on a GPU, PyTorch if it is installed."""

import importlib
import importlib.util
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import convertor

from .table import Pair, both_ways
from .timing import CONTIGUOUS, Row, noise

# The engine's thresholds were set on seeds below 1000, so these show how it does on other views.
SEEDS = range(1000, 1080)
DTYPES = ["u1", "i2", "f4", "f8", "c16"]
LEAST_BYTES, MOST_BYTES = 4 << 10, 128 << 20
MOST_SPREAD = 6  # an array's size over its view's


class View(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    window: tuple[slice, ...]
    axes: tuple[int, ...]

    def of(self, array: Any) -> Any:
        return array[self.window].transpose(self.axes)

    def __str__(self) -> str:
        lengths = [
            f"{len(range(length)[part])}{'' if part.step == 1 else f':{part.step}'}"
            + "+" * bool(part.start)
            for length, part in zip(self.shape, self.window, strict=True)
        ]
        return f"{self.dtype} ({' '.join(lengths)}) as {''.join(map(str, self.axes))}"


def random_view(seed: int, least: int = LEAST_BYTES, gaps: bool = True) -> View:
    """Two to six uneven axes. Most are permuted, and some cropped, stepped or reversed."""
    rng = np.random.default_rng(seed)
    rank, dtype = int(rng.integers(2, 7)), str(rng.choice(DTYPES))
    nbytes = math.exp(rng.uniform(math.log(least), math.log(MOST_BYTES)))
    left, lengths = nbytes / np.dtype(dtype).itemsize, []
    shares = rng.dirichlet([3] * rank)
    for axis in range(rank):
        lengths.append(max(2, math.ceil(left ** (shares[axis] / shares[axis:].sum()))))
        left /= lengths[-1]
    while True:
        steps = rng.choice([1, 2, 3, -1, -2], rank, p=[0.6, 0.15, 0.05, 0.15, 0.05]).tolist()
        margins = (rng.integers(1, 4, rank) * (rng.random(rank) < 0.3)).tolist()
        if not gaps:
            steps, margins = [1] * rank, [0] * rank
        shape = [n * abs(step) + m for n, step, m in zip(lengths, steps, margins, strict=True)]
        axes = rng.permutation(rank).tolist() if rng.random() < 0.75 else list(range(rank))
        is_plain = axes == sorted(axes) and set(steps) == {1} and not any(margins[1:])
        if not is_plain and math.prod(shape) <= MOST_SPREAD * math.prod(lengths):
            break
    window = [
        slice(margin, None, step)
        if step > 0
        else slice(-margin - 1 if margin else None, None, step)
        for step, margin in zip(steps, margins, strict=True)
    ]
    return View(tuple(shape), dtype, tuple(window), tuple(axes))


def views(xp: Any) -> Iterator[Row]:
    for seed in SEEDS:
        yield from compare(xp, f"seed {seed}", random_view(seed))


def permutations(xp: Any) -> Iterator[Row]:
    """Of 16 MiB or more and without gaps, beside a contiguous copy alone."""
    for seed in SEEDS[:30]:
        yield from compare(xp, f"seed {seed}", random_view(seed, 16 << 20, False), peers=False)


def compare(xp: Any, name: str, case: View, peers: bool = True) -> Iterator[Row]:
    array = noise(xp, case.shape, case.dtype)
    view, original = case.of(array), array.copy()
    packed, right = xp.zeros(view.shape, view.dtype), view.copy()
    ways: dict[str, Pair] = {
        "ours": (partial(convertor.pack, view, packed), partial(convertor.unpack, packed, view))
    }
    ways["ours"][0](), view.fill(0), ways["ours"][1]()
    if not (xp.array_equal(packed, right) and xp.array_equal(array, original)):
        raise SystemExit(f"wrong bytes for {case}")
    if peers:
        ways[xp.__name__] = partial(xp.copyto, packed, view), partial(xp.copyto, view, packed)
    else:
        ways[CONTIGUOUS] = (partial(xp.copyto, packed, right),) * 2
    if peers and xp is not np and min(view.strides) > 0 and importlib.util.find_spec("torch"):
        ours, theirs = map(importlib.import_module("torch").from_dlpack, (view, packed))
        ways["torch"] = partial(theirs.copy_, ours), partial(ours.copy_, theirs)
    for row in both_ways(xp, name, view.nbytes, ways):
        yield row._replace(note=str(case))
