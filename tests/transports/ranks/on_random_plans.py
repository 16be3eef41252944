"""Random plans with random delays, beside a serial model that every rank works out."""

import time
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pytest

import convertor
from tests.support.places import HOST_AND_DEVICE, NO_GPU, NO_OPENCL, get, put
from tests.support.plans import on_every_route, world
from tests.transports.ranks.on_messages import RANK, SIZE
from transports import Piece
from transports.plans import mpi, shared

pytestmark = [pytest.mark.plans, pytest.mark.slow, pytest.mark.ranks(1, 2, 3, 4)]

SHAPE = 40, 50
SCALES = 1, 1, 1, -1, 2, -3


class Choice(NamedTuple):
    """Some rows, by slice or by index, and some columns of one of a rank's three arrays."""

    rank: int
    array: int
    rows: object
    columns: slice
    scale: int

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
    return Choice(
        int(rng.integers(SIZE)), int(rng.integers(3)), rows, slices[1], rng.choice(SCALES)
    )


def anywhere(rng):
    shapes = [[int(rng.integers(n + 1)) for n in SHAPE] for _ in range(rng.integers(4 * SIZE + 4))]
    return [(choice(rng, shape), choice(rng, shape)) for shape in shapes]


def apart(rng):
    """Wide bands of the last array are received, so edges can stream or go in place."""
    pairs = []
    for rank in range(SIZE):
        cuts = np.sort(rng.choice(SHAPE[0] + 1, 2 * SIZE + 1, replace=False)).tolist()
        for low, high in pairwise(cuts):
            width = int(rng.choice([SHAPE[1], rng.integers(33, SHAPE[1])]))
            send = choice(rng, (high - low, width))._replace(array=int(rng.integers(2)))
            pairs.append(
                (send, Choice(rank, 2, slice(low, high), slice(width), rng.choice(SCALES)))
            )
    return pairs


def exchange(rng, kind):
    """Its sends and receives in pairs, each with a tag; and the order of the receives."""
    pairs = [(*pair, int(rng.integers(3))) for pair in kind(rng)]
    ranks = rng.permutation(3)
    return pairs, sorted(range(len(pairs)), key=lambda i: ranks[pairs[i][2]])


def step(model, pairs, order, op):
    sent = [s.scale * model[s.rank][s.array][s.rows, s.columns] for s, _, _ in pairs]
    for i in order:
        rank, array, *where, scale = pairs[i][1]
        target = model[rank][array]
        target[*where] = scale * sent[i] + (target[*where] if op else 0)


def planned(arrays, pairs, order, op, via):
    """The last of the four arrays has one element. One piece at least must lie in `arrays`."""
    sends = [Piece(s.message(arrays), r.rank, t, s.scale) for s, r, t in pairs if s.rank == RANK]
    ordered = [pairs[i] for i in order if pairs[i][1].rank == RANK]
    receives = [Piece(r.message(arrays), s.rank, tag, r.scale) for s, r, tag in ordered]
    sends.append((arrays[0][0, :1], RANK, 3))
    receives.append((arrays[3], RANK, 3))
    return world().Exchange_init(sends, receives, arrays=arrays[:2], op=op, via=via)


def stepped(plan, arrays, habits):
    """Each rank has its own `habits`: whether it blocks, and where it is late."""
    blocks = habits.random() < 0.6
    for call in [partial(plan, *arrays)] if blocks else [partial(plan.Start, *arrays), plan.Wait]:
        time.sleep(habits.choice([0, 0, 1e-3]))
        call()


def run(seed, places, via):
    rng, habits = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    model = [[rng.integers(99, size=SHAPE) for _ in range(3)] for _ in range(SIZE)]
    arrays = [put(each, place) for each, place in zip(model[RANK], places, strict=True)]
    arrays.append(put(np.zeros(1, int), places[0]))
    plans = []
    for kind, op in product([anywhere, apart], [None, "sum"]):
        pairs, order = exchange(rng, kind)
        plans.append((planned(arrays, pairs, order, op, via), pairs, order, op))
    for _ in range(12):
        (plan, *exchanged), swapped = plans[rng.integers(len(plans))], rng.random() < 0.5
        turn = [1, 0, 2] if swapped else [0, 1, 2]
        stepped(plan, [arrays[i] for i in turn[:2]], habits)
        step([[each[i] for i in turn] for each in model], *exchanged)
    return all(np.array_equal(get(a), b) for a, b in zip(arrays, model[RANK], strict=False))


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(mpi, "SMALLEST_FRAGMENT", 4096)
    monkeypatch.setattr(mpi, "EAGER_FRAGMENT", 1000)
    monkeypatch.setattr(shared, "ALL_SLOTS", 0)
    monkeypatch.setattr(shared, "SMALLEST_CHUNK", 128)
    monkeypatch.setattr(shared, "LARGEST_CHUNK", 128)


@on_every_route
@pytest.mark.parametrize("op", [None, "sum"])
def test_adjoints_by_the_dot_product(place, via, op):
    """The integers wrap around, so the two products are equal to the last bit."""
    for seed, kind in product(range(2 if place == "opencl" else 8), [anywhere, apart]):
        pairs, order = exchange(np.random.default_rng(seed), kind)
        rng = np.random.default_rng([seed, RANK])
        x, y = ([rng.integers(99, size=shape) for shape in [SHAPE] * 3 + [1]] for _ in "xy")
        arrays = [put(each, place) for each in x]
        plan = planned(arrays, pairs, order, op, via)
        if op is None and receives_overlap(pairs):
            with pytest.raises(ValueError, match="receives that overlap"):
                plan.adjoint()
            continue
        products, adjoint = [], plan.adjoint()
        for each, given, other in (plan, x, y), (adjoint, y, x), (adjoint.adjoint(), x, y):
            for array, values in zip(arrays, given, strict=True):
                convertor.copy(array, values)
            stepped(each, [], rng)
            ours = sum(int(np.vdot(get(a), b)) for a, b in zip(arrays, other, strict=True))
            products.append(world().allreduce(ours))
        assert len(set(products)) == 1


def receives_overlap(pairs):
    counts = np.zeros((SIZE, 3, *SHAPE), int)
    for _, (rank, array, rows, columns, _), _ in pairs:
        counts[rank, array][rows, columns] += 1
    return counts.max() > 1


@on_every_route
def test_one_memory(place, via):
    assert all([run(seed, [place] * 3, via) for seed in range(2 if place == "opencl" else 12)])  # noqa: C419


@pytest.mark.parametrize("place", HOST_AND_DEVICE[1:])
def test_mixed_memories(place):
    others = ["host", place, *(["opencl"] if not (NO_GPU or NO_OPENCL) else [])]
    for seed in range(4):
        moving, still = np.random.default_rng([seed, RANK]).choice(others, 2)
        assert run(seed, [moving, moving, still], None)
