"""Halos and transposes of any grid, beside a model that finds the owner of each cell."""

import itertools

import numpy as np
import pytest
from hypothesis import strategies as st
from mpi4py import MPI

import transports
from tests.support.patterns import (
    added_back,
    assert_all_equal,
    dtypes,
    flat,
    laid,
    numbered,
    on_all_places,
    seeds,
    together,
    values,
)
from tests.support.plans import world
from tests.transports.ranks.on_messages import RANK, SIZE
from tests.transports.ranks.on_random_plans import small_thresholds  # noqa: F401

pytestmark = pytest.mark.plans

vias = st.sampled_from([None, None, "mpi"])


class Field:
    """The blocks of all ranks, of which this one has those numbered `ours`.

    `origins` has, for each cell of each block, the number among all cells of the one that fills it.
    """

    def __init__(self, rng, origins, ours, dtype):
        self.origins, self.ours = origins, ours
        self.blocks = [values(rng, each.shape, dtype) for each in origins]

    def wider(self, rng, dtype, length):
        """Another field on the same grid, with one more axis."""
        origins = [length * each[..., None] + np.arange(length) for each in self.origins]
        return Field(rng, origins, self.ours, dtype)

    def arrays(self, place, rng):
        return [laid(self.blocks[block], place, rng) for block in self.ours]

    def filled(self):
        return [flat(self.blocks)[self.origins[block]] for block in self.ours]

    def summed(self, zeroed=False):
        cells, own = added_back(self.blocks, self.origins), numbered(self.blocks)
        if zeroed:
            cells[flat(self.origins) != flat(own)] = 0
        return [cells[own[block]] for block in self.ours]


def joined(lists):
    return [each for some in lists for each in some]


def assert_works_in_place(make, fields, place, seed):
    """`make` is given a list of blocks for each field."""
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])

    def fresh(fields=fields):
        return [field.arrays(place, mine) for field in fields]

    plan = make(arrays := fresh())
    plan()
    assert_all_equal(joined(arrays), joined(field.filled() for field in fields))
    if place == "opencl" and seed % 4:  # which takes long
        return plan
    plan(*(arrays := fresh()))
    assert_all_equal(joined(arrays), joined(field.filled() for field in fields))
    is_adjoint = rng.random() < 0.5
    (plan.adjoint() if is_adjoint else plan.reversed(op="sum"))(*(arrays := fresh()))
    assert_all_equal(joined(arrays), joined(field.summed(is_adjoint) for field in fields))
    return plan


def line_of_blocks(counts, widths, is_periodic, is_staggered, corners):
    """For each block along an axis and each of its cells: whether it is a ghost, and its owner."""
    starts, total = np.cumsum([0, *counts]), sum(counts)
    lengths = [low + n + is_staggered + high for n, (low, high) in zip(counts, widths, strict=True)]
    owners = {}
    for block, (low, _) in enumerate(widths):
        owned = set(range(low, low + counts[block]))
        if not is_periodic and block == 0 and corners:
            owned |= set(range(low))
        if not is_periodic and block == len(counts) - 1:
            end = lengths[block] if corners else low + counts[block] + is_staggered
            owned |= set(range(low, end))
        owners |= {starts[block] - low + cell: (block, cell) for cell in owned}
    line = []
    for block, ((low, high), length) in enumerate(zip(widths, lengths, strict=True)):
        indices = starts[block] - low + np.arange(length)
        indices = indices % total if is_periodic and total else indices
        line.append(
            [(not low <= i < length - high, owners.get(at)) for i, at in enumerate(indices)]
        )
    return line


def cartesian_origins(cart, lines, corners):
    cells = [
        [line[at] for line, at in zip(lines, cart.Get_coords(r), strict=True)] for r in range(SIZE)
    ]
    own = numbered([np.empty([len(axis) for axis in block]) for block in cells])
    origins = [each.copy() for each in own]
    for origin, block in zip(origins, cells, strict=True):
        for index in np.ndindex(origin.shape):
            ghosts, owners = zip(*map(list.__getitem__, block, index), strict=True)
            if None not in owners and (corners or sum(ghosts) < 2):
                coords, there = zip(*owners, strict=True)
                origin[index] = own[cart.Get_cart_rank(coords)][there]
    return origins


@on_all_places
@together(40, seed=seeds, ndim=st.integers(1, 3), corners=st.booleans(), kind=dtypes, via=vias)
def test_wide_halos_of_staggered_reduced_and_empty_blocks(place, seed, ndim, corners, kind, via):
    rng = np.random.default_rng(seed)
    dims = rng.permutation(MPI.Compute_dims(SIZE, ndim)).tolist()
    cart = MPI.COMM_WORLD.Create_cart(dims, (rng.random(ndim) < 0.6).tolist())
    most = 3 if ndim == 3 or place != "host" else 6
    counts, widths = (
        [rng.integers(4, size=n) for n in dims],
        [rng.integers(most, size=(n, 2)) for n in dims],
    )
    fields, staggered = [], []
    for dtype in [kind, "f4"][: rng.integers(1, 3)]:
        staggered.append(np.flatnonzero(rng.random(ndim) < 0.4))
        lines = []
        for axis, count in enumerate(dims):
            if widths[axis].sum(1).min() > 1 and rng.random() < 0.2:
                lines.append([[(False, (block, 0))] for block in range(count)])
            else:
                how = cart.periods[axis], axis in staggered[-1], corners
                lines.append(line_of_blocks(counts[axis], widths[axis], *how))
        fields.append(Field(rng, cartesian_origins(cart, lines, corners), [RANK], dtype))
    width = [each[at] for each, at in zip(widths, cart.coords, strict=True)]

    def make(arrays):
        options = {"width": width, "corners": corners, "staggered": staggered, "via": via}
        return transports.halo(cart, *joined(arrays), **options)

    plan = assert_works_in_place(make, fields, place, seed)
    cart.Free()
    other = fields[0].wider(rng, "i2", 2)
    plan.like(*(arrays := other.arrays(rng.choice(["host", place]), rng)))()
    assert_all_equal(arrays, other.filled())


def cut_up(rng, low, high, count):
    """About so many boxes that tile one, and do not line up."""
    axis = rng.integers(len(low))
    if count < 2:
        return [(low, high)]
    end, start = high.copy(), low.copy()
    end[axis] = start[axis] = rng.integers(low[axis], high[axis] + 1)
    return cut_up(rng, low, end, count // 2) + cut_up(rng, start, high, count - count // 2)


class Domain:
    """Uneven blocks on random ranks, some of which are missing or given in another period."""

    def __init__(self, rng, ndim, holes):
        self.shape = rng.integers(1, 8 if ndim < 3 else 5, ndim)
        self.periods = [int(n) if rng.random() < 0.6 else None for n in self.shape]
        first = rng.integers(-4, 5, ndim)
        boxes = cut_up(rng, first, first + self.shape, rng.integers(1, 10))
        boxes = [box for box in boxes if rng.random() >= holes] or boxes
        lengths = np.array([each or 0 for each in self.periods])
        self.starts = [low + lengths * rng.integers(-1, 2, ndim) for low, _ in boxes]
        self.shapes = [high - low for low, high in boxes]
        self.ranks = rng.integers(SIZE, size=len(boxes))
        self.ours = np.flatnonzero(self.ranks == RANK).tolist()
        self.first = first

    def wrapped(self, index):
        return tuple(i % n if n else i for i, n in zip(index, self.periods, strict=True))

    def owners(self, numbers, lows):
        """By global index, the number of its cell. The blocks have `lows` ghosts before those."""
        return {
            self.wrapped(start + index): own[tuple(low + index)]
            for start, shape, own, low in zip(self.starts, self.shapes, numbers, lows, strict=True)
            for index in np.ndindex(*shape)
        }


@on_all_places
@together(40, seed=seeds, ndim=st.integers(1, 3), corners=st.booleans(), kind=dtypes, via=vias)
def test_halos_of_any_blocks(place, seed, ndim, corners, kind, via):
    rng = np.random.default_rng(seed)
    domain = Domain(rng, ndim, holes=0.15)
    by_rank = rng.integers(4 if ndim < 3 and place == "host" else 2, size=(SIZE, ndim, 2))
    widths = by_rank[domain.ranks]
    own = numbered([np.empty(n + w.sum(1)) for n, w in zip(domain.shapes, widths, strict=True)])
    owners, origins = domain.owners(own, widths[..., 0]), [each.copy() for each in own]
    for origin, start, shape, width in zip(
        origins, domain.starts, domain.shapes, widths, strict=True
    ):
        for index in np.ndindex(origin.shape):
            inside = index - width[:, 0]
            if corners or ((inside < 0) | (inside >= shape)).sum() < 2:
                origin[index] = owners.get(domain.wrapped(start + inside), origin[index])
    fields = [Field(rng, origins, domain.ours, kind)]
    fields += [fields[0].wider(rng, "f4", 3)] * int(rng.integers(2))

    def make(arrays):
        where = {
            "starts": [domain.starts[block] for block in domain.ours],
            "periods": domain.periods,
        }
        return transports.halo(
            world(), *arrays, width=by_rank[RANK], corners=corners, via=via, **where
        )

    plan = assert_works_in_place(make, fields, place, seed)
    other = fields[0].wider(rng, "i2", 2)
    arrays = other.arrays(place, rng)
    results = plan.like(arrays).apply(arrays)
    assert isinstance(results, list)
    assert_all_equal(results + arrays, other.filled() + [other.blocks[k] for k in other.ours])


@on_all_places
@together(40, seed=seeds, ndim=st.integers(1, 3), kind=dtypes, via=vias)
def test_transposes_of_any_blocks(place, seed, ndim, kind, via):
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    domain = Domain(rng, ndim, holes=0.1)
    count, sources = int(rng.integers(6)), len(domain.starts)
    starts = domain.first + rng.integers(-1, 3, (count, ndim))
    shapes = domain.shapes + list(rng.integers(domain.shape + 2, size=(count, ndim)))
    wanted = np.flatnonzero(rng.integers(SIZE, size=count) == RANK)
    origins = numbered([np.empty(shape) for shape in shapes])
    owners = domain.owners(origins[:sources], np.zeros((sources, ndim), int))
    has_gaps = False
    for origin, start in zip(origins[sources:], starts, strict=True):
        for index in np.ndindex(origin.shape):
            has_gaps |= domain.wrapped(start + index) not in owners
            origin[index] = owners.get(domain.wrapped(start + index), origin[index])
    field, split = Field(rng, origins, domain.ours + list(sources + wanted), kind), len(domain.ours)

    def make(arrays, gaps=has_gaps):
        src, dst = arrays[0][:split], arrays[0][split:]
        sides = src, [domain.starts[block] for block in domain.ours], dst, starts[wanted]
        return transports.redistribute(world(), *sides, periods=domain.periods, gaps=gaps, via=via)

    if has_gaps:
        with pytest.raises(ValueError, match="gaps=True"):
            make([field.arrays("host", mine)], gaps=False)
    plan = assert_works_in_place(make, [field], place, seed)

    other = field.wider(rng, "f4", 2)
    for block in other.blocks[sources:]:
        block[...] = 0
    arrays = other.arrays(place, mine)
    like = plan.like(arrays[:split], arrays[split:])
    assert_all_equal(like.apply(arrays[:split]), other.filled()[split:])
    other = field.wider(rng, "f4", 2)
    for block in other.blocks[:sources]:
        block[...] = 0
    arrays = other.arrays(place, mine)
    results = like.adjoint().apply(arrays[split:])
    assert_all_equal(
        results + arrays[split:],
        other.summed()[:split] + [other.blocks[k] for k in other.ours[split:]],
    )


@pytest.mark.usefixtures("small_thresholds")
@pytest.mark.parametrize("via", [None, "mpi"])
@pytest.mark.parametrize("side", [3, 70])
def test_edges_in_fragments_and_rings_take_any_strides(via, side):
    """The ranks differ in whether their ends of a ring can stream."""
    rng, mine = np.random.default_rng(side), np.random.default_rng(RANK)
    whole, starts = (
        values(rng, (4 * SIZE * side, SIZE * side), "f8"),
        range(0, 4 * SIZE * side, side),
    )
    ours = [(start, 0) for start in starts[RANK::SIZE]]
    src = [whole[start:][:side].copy() for start, _ in ours]
    wanted = whole[:, RANK * side :][:, :side]
    plan = transports.redistribute(
        world(), src, ours, np.zeros_like(wanted), (0, RANK * side), via=via
    )
    back = plan.reversed(op="sum")
    for step in range(6):
        dst = laid(np.zeros_like(wanted), "host", mine) if step % 3 else np.zeros_like(wanted)
        sums = [laid(block, "host", mine) if step % 2 else block.copy() for block in src]
        plan(sums, dst) if (step + RANK) % 4 else (plan.Start(sums, dst), plan.Wait())
        back(sums, dst)
        assert_all_equal([dst, *sums], [wanted, *(2 * block for block in src)])


@on_all_places
def test_a_transpose_whose_sides_share_their_memory(place):
    whole, rng = np.arange(9.0 * SIZE**2).reshape(3 * SIZE, -1), np.random.default_rng(0)
    for _ in range(2):
        rows = laid(whole[3 * RANK :][:3], place, rng)
        transports.redistribute(world(), rows, (3 * RANK, 0), rows.T, (0, 3 * RANK))()
        assert_all_equal([rows], [whole[:, 3 * RANK :][:, :3].T])


@pytest.mark.slow
def test_thousands_of_blocks_that_are_views_of_one_array():
    count = 40
    starts = [
        (i, j) for i, j in itertools.product(range(count), repeat=2) if (i + j) % SIZE == RANK
    ]
    memory = np.zeros((count, 3, count, 3))
    blocks = [memory[i, :, j] for i, j in starts]
    for block, (i, j) in zip(blocks, starts, strict=True):
        block[1, 1] = i * count + j
    plan = transports.halo(world(), blocks, starts=starts, periods=[count] * 2)
    plan()
    around = np.arange(-1, 2)
    wanted = [(i + around[:, None]) % count * count + (j + around) % count for i, j in starts]
    assert np.array_equal(blocks, wanted)
    plan.adjoint()()
    assert np.array_equal(blocks, [np.pad([[9 * (i * count + j)]], 1) for i, j in starts])


@pytest.mark.parametrize("via", [None, "mpi"])
@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize("shape", [(300, 310), (40, 70, 90), (2, 3, 2, 3, 2, 3, 40)], ids=str)
def test_large_pieces_in_any_order_of_axes(monkeypatch, via, dtype, shape):
    """These leave the loops of boxes for tiles, shuffles, threads and rings."""
    monkeypatch.setenv("CONVERTOR_THREADS", "2")
    rng, mine = np.random.default_rng(len(shape)), np.random.default_rng(RANK)
    whole, rest = values(rng, (SIZE * shape[0], *shape[1:]), dtype), [0] * (len(shape) - 1)
    start, width = RANK * shape[0], shape[0] + 1
    wanted = whole.take(np.arange(start - width, start + shape[0] + width), 0, mode="wrap")
    u = np.zeros_like(wanted)
    u[width:-width] = wanted[width:-width]
    plan = transports.halo(
        world(), [u], starts=[(start,)], periods=len(whole), width=width, via=via
    )
    other = laid(u, "host", mine)
    plan(), plan(other)
    assert_all_equal([u, other], [wanted] * 2)

    columns = np.array_split(np.arange(shape[-1]), SIZE)[RANK]
    src, dst = (
        laid(whole[start:][: shape[0]], "host", mine),
        laid(0 * whole[..., columns], "host", mine),
    )
    there = [*rest, columns[0]]
    plan = transports.redistribute(world(), src, [start, *rest], dst, there, via=via)
    plan(), plan.reversed(op="sum")()
    assert_all_equal([dst, src], [whole[..., columns], 2 * whole[start:][: shape[0]]])
