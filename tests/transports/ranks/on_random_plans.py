"""Random plans with random delays, beside a serial model that every rank works out."""

import time
from typing import NamedTuple

import numpy as np
import pytest

import convertor
from tests.support.places import HOST_AND_DEVICE, NO_GPU, NO_OPENCL, get, put
from tests.support.plans import on_every_route, world
from tests.transports.ranks.on_messages import RANK, SIZE
from transports.plans import mpi

SHAPE = 40, 50


class Choice(NamedTuple):
    """Some rows, by slice or by index, and some columns of one of a rank's three arrays."""

    rank: int
    array: int
    rows: object
    columns: slice

    def message(self, arrays):
        array = arrays[self.array][:, self.columns]
        is_slice = isinstance(self.rows, slice)
        return array[self.rows] if is_slice else convertor.take(array, self.rows)


def choice(rng, shape):
    slices = []
    for count, length in zip(shape, SHAPE, strict=True):
        step = int(rng.integers(1, 3)) if 2 * count <= length else 1
        start = int(rng.integers(length - count * step + 1))
        slices.append(slice(start, start + count * step, step))
    rows = rng.permutation(SHAPE[0])[: shape[0]] if rng.random() < 0.2 else slices[0]
    return Choice(int(rng.integers(SIZE)), int(rng.integers(3)), rows, slices[1])


def exchange(rng):
    """Its sends and receives in pairs, each with a tag; and the order of the receives."""
    shapes = [[int(rng.integers(n + 1)) for n in SHAPE] for _ in range(rng.integers(4 * SIZE + 4))]
    pairs = [(choice(rng, shape), choice(rng, shape), int(rng.integers(3))) for shape in shapes]
    ranks = rng.permutation(3)
    return pairs, sorted(range(len(pairs)), key=lambda i: ranks[pairs[i][2]])


def step(model, pairs, order, op):
    sent = [model[s.rank][s.array][s.rows, s.columns].copy() for s, _, _ in pairs]
    for i in order:
        rank, array, *where = pairs[i][1]
        target = model[rank][array]
        target[*where] = sent[i] + target[*where] if op else sent[i]


def run(seed, places, via):
    rng, delays = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    model = [[rng.integers(99, size=SHAPE) for _ in range(3)] for _ in range(SIZE)]
    arrays = [put(each, place) for each, place in zip(model[RANK], places, strict=True)]
    plans = []
    for op in None, "sum":
        pairs, order = exchange(rng)
        sends = [(s.message(arrays), r.rank, tag) for s, r, tag in pairs if s.rank == RANK]
        ordered = (pairs[i] for i in order)
        receives = [(r.message(arrays), s.rank, tag) for s, r, tag in ordered if r.rank == RANK]
        sends.append((arrays[0][0, :1], RANK, 3))  # one piece at least must lie in `arrays`
        receives.append((put(np.zeros(1, int), places[0]), RANK, 3))
        plan = world().Exchange_init(sends, receives, arrays=arrays[:2], op=op, via=via)
        plans.append((plan, pairs, order, op))
    for _ in range(6):
        (plan, *exchanged), swapped = plans[rng.integers(2)], rng.random() < 0.5
        turn = [1, 0, 2] if swapped else [0, 1, 2]
        for call in lambda: plan.Start(*[arrays[i] for i in turn[:2]]), plan.Wait:  # noqa: B023
            time.sleep(delays.choice([0, 0, 1e-3]))
            call()
        step([[each[i] for i in turn] for each in model], *exchanged)
    return all(np.array_equal(get(a), b) for a, b in zip(arrays, model[RANK], strict=True))


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(mpi, "SMALLEST_FRAGMENT", 4096)


@on_every_route
def test_one_memory(place, via):
    assert all([run(seed, [place] * 3, via) for seed in range(3 if place == "opencl" else 12)])  # noqa: C419


@pytest.mark.parametrize("place", HOST_AND_DEVICE[1:])
def test_mixed_memories(place):
    others = ["host", place, *(["opencl"] if not (NO_GPU or NO_OPENCL) else [])]
    for seed in range(4):
        moving, still = np.random.default_rng([seed, RANK]).choice(others, 2)
        assert run(seed, [moving, moving, still], None)
