"""Each pattern beside a serial model."""

import itertools
import tracemalloc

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
    indices,
    laid,
    numbered,
    on_all_places,
    seeds,
    together,
    values,
)
from tests.support.places import NO_GPU, needs, put
from tests.support.plans import world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE

pytestmark = [pytest.mark.plans, pytest.mark.slow]


def assert_mirrors(plan, arrays, model, origins):
    """`origins` has, by array and rank, the number among all ranks' cells that each mirrors."""
    plan()
    assert_all_equal(arrays, [flat(each)[o[RANK]] for each, o in zip(model, origins, strict=True)])


def assert_sums_back(plan, arrays, model, origins):
    wanted = []
    for blocks, origin in zip(model, origins, strict=True):
        after = added_back([flat(blocks)[each] for each in origin], origin)
        wanted.append(after[numbered(blocks)[RANK]])
    plan.reversed(op="sum")()
    assert_all_equal(arrays, wanted)


def halo_origins(cart, blocks, axes, widths, corners):
    """An exchange of whole slabs, axis after axis; or of the faces' interiors."""
    origins = [np.moveaxis(each, axes, range(len(axes))) for each in numbered(blocks)]
    for axis, (count, periodic) in enumerate(zip(cart.dims, cart.periods, strict=True)):
        for rank, step in itertools.product(range(SIZE), (-1, 1)):
            there = np.array(cart.Get_coords(rank))
            there[axis] += step
            if not (periodic or 0 <= there[axis] < count):
                continue
            other = cart.Get_cart_rank(there)
            ours, theirs = (
                origins[r][
                    *(
                        slice(None) if corners or i == axis else slice(low, n - high)
                        for i, ((low, high), n) in enumerate(
                            zip(widths[r], origins[r].shape, strict=False)
                        )
                    )
                ].swapaxes(0, axis)[::step]
                for r in (rank, other)
            )
            layers, skipped = widths[rank][axis][step > 0], widths[other][axis][step < 0]
            ours[len(ours) - layers :] = theirs[skipped:][:layers]
    return [np.moveaxis(each, range(len(axes)), axes) for each in origins]


@on_all_places
@together(
    20,
    seed=seeds,
    ndim=st.integers(1, 3),
    corners=st.booleans(),
    kinds=st.lists(dtypes, min_size=1, max_size=2),
)
def test_halo(place, seed, ndim, corners, kinds):
    rng = np.random.default_rng(seed)
    dims = rng.permutation(MPI.Compute_dims(SIZE, ndim)).tolist()
    cart = MPI.COMM_WORLD.Create_cart(dims, (rng.random(ndim) < 0.6).tolist())
    by_axis = [(rng.integers(2, 5, n), rng.integers(3, size=(n, 2))) for n in dims]
    coords = [cart.Get_coords(rank) for rank in range(SIZE)]
    widths = [[tuple(by_axis[i][1][c]) for i, c in enumerate(each)] for each in coords]
    extra = rng.integers(4, size=rng.integers(2)).tolist()
    axes = rng.permutation(ndim + len(extra))[:ndim].tolist()
    model = []
    for dtype in kinds:
        stagger, blocks = rng.integers(2, size=ndim), []
        for each, width in zip(coords, widths, strict=True):
            shape = [by_axis[i][0][c] + sum(width[i]) + stagger[i] for i, c in enumerate(each)]
            blocks.append(np.moveaxis(values(rng, shape + extra, dtype), range(ndim), axes))
        model.append(blocks)
    mine = np.random.default_rng([seed, RANK])
    arrays = [laid(blocks[RANK], place, mine) for blocks in model]
    plan = transports.halo(
        cart, *arrays, width=widths[RANK], corners=corners, axes=axes, staggered=()
    )
    origins = [halo_origins(cart, blocks, axes, widths, corners) for blocks in model]
    cart.Free()
    assert_mirrors(plan, arrays, model, origins)
    if place != "opencl" or seed % 8 == 0:  # which takes long
        assert_sums_back(plan, arrays, model, origins)


@on_all_places
@together(20, seed=seeds, ndim=st.integers(1, 4), kinds=st.lists(dtypes, min_size=1, max_size=2))
def test_redistribute(place, seed, ndim, kinds):
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    shape, dims = rng.integers(1, 8, ndim), rng.permutation(MPI.Compute_dims(SIZE, ndim))
    cuts = [
        np.sort([1, n, *rng.integers(1, n + 1, d - 1)]) for n, d in zip(shape, dims, strict=True)
    ]
    place_of = np.unravel_index(rng.permutation(SIZE)[RANK], dims)
    source = tuple(slice(*cut[i : i + 2]) for cut, i in zip(cuts, place_of, strict=True))
    target = tuple(slice(*np.sort(mine.integers(n + 2, size=2))) for n in shape)
    wholes = [values(rng, shape + 1, dtype) for dtype in kinds]
    src = [laid(whole[source], place, mine) for whole in wholes]
    dst = [laid(np.zeros_like(whole[target]), place, mine) for whole in wholes]
    starts = [[axis.start - 3 for axis in box] for box in (source, target)]
    plan = transports.redistribute(world(), src, starts[0], dst, np.array(starts[1]), gaps=True)
    plan(*src, *dst)
    covered, wanted = tuple(slice(1, n) for n in shape), [np.zeros_like(each) for each in wholes]
    for each, whole in zip(wanted, wholes, strict=True):
        each[covered] = whole[covered]
    assert_all_equal(dst, [each[target] for each in wanted])


@on_all_places
@together(15, seed=seeds, kinds=st.lists(dtypes, min_size=1, max_size=3))
def test_ghosts(place, seed, kinds):
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    owned, needed = (
        rng.integers(1, 40, SIZE),
        rng.integers(30, size=SIZE) * (rng.random(SIZE) < 0.8),
    )
    orders = [rng.permutation(n) for n in owned + needed]
    owners = [rng.integers(SIZE, size=n) for n in needed]
    sources = [np.array([orders[r][rng.integers(owned[r])] for r in each], int) for each in owners]
    rows = [order[n:] for order, n in zip(orders, owned, strict=True)]
    shapes = [rng.integers(1, 4, rng.integers(3)).tolist() for _ in kinds]
    model = [
        [values(rng, [len(order), *shape], dtype) for order in orders]
        for dtype, shape in zip(kinds, shapes, strict=True)
    ]
    origins = [numbered(blocks) for blocks in model]
    for origin, rank in itertools.product(origins, range(SIZE)):
        for row, owner, source in zip(rows[rank], owners[rank], sources[rank], strict=True):
            origin[rank][row] = origin[owner][source]
    arrays = [laid(blocks[RANK], place, mine) for blocks in model]
    named = {"rows": rows, "owners": owners, "sources": sources}
    named = {name: indices(each[RANK], place, mine) for name, each in named.items()}
    plan = transports.ghosts(MPI.COMM_WORLD, *arrays, **named)
    assert_mirrors(plan, arrays, model, origins)
    if place != "opencl" or seed % 8 == 0:
        assert_sums_back(plan, arrays, model, origins)


@pytest.mark.torch
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs("device"))])
@pytest.mark.skipif(SIZE != 2 and bool(NO_GPU), reason="PyTorch takes seconds to load")
def test_tensors_and_connected_communicators(comm, device):
    torch = pytest.importorskip("torch")
    cart = comm.Create_cart([SIZE], [True])
    u = torch.full((3, 5), RANK + 1.0, device=device).T
    transports.halo(cart, u, width=[(1, 2)])()
    assert u[:, 0].tolist() == [PREVIOUS + 1, RANK + 1, RANK + 1, NEXT + 1, NEXT + 1]
    row, rank = torch.tensor([0], device=device), torch.tensor([NEXT], device=device)
    transports.ghosts(comm, u, rows=row, owners=rank, sources=row + 1)()
    assert u[0, 2] == NEXT + 1
    (moved,) = transports.migrate(comm, rank.expand(2), u[1:3])
    assert moved.device == u.device and moved.tolist() == [[PREVIOUS + 1] * 3] * 2
    transports.redistribute(comm, u[1:3], (2 * RANK, 0), moved, (2 * NEXT, 0))()
    assert moved.tolist() == [[NEXT + 1] * 3] * 2
    cart.Free()


@on_all_places
@together(25, seed=seeds, kind=dtypes, owning=st.sampled_from(["mask", "leading", "first"]))
def test_ghosts_by_id(place, seed, kind, owning):
    rng, mine = np.random.default_rng(seed), np.random.default_rng([seed, RANK])
    numbers = np.unique(rng.integers(-(2**63), 2**63 - 1, 40) >> rng.choice([0, 57]))
    numbers = numbers.view(rng.choice(["i8", "u8"]))
    homes = rng.integers(rng.integers(1, SIZE + 1), size=len(numbers))
    ids, owned = [], []
    for rank in range(SIZE):
        ours, ghosts = numbers[homes == rank], rng.choice(numbers, rng.integers(3) * 15)
        count = len(ours) + len(ghosts)
        order = np.arange(count) if owning == "leading" else rng.permutation(count)
        ids.append(np.r_[ours, ghosts][order])
        owned.append(order < len(ours))
    model = [values(rng, (len(each), 2), kind) for each in ids]
    owners = {}
    for its_ids, mask, cells in zip(ids, owned, numbered(model), strict=True):
        for number, is_owned, row in zip(its_ids, mask, cells, strict=True):
            if is_owned or owning == "first":
                owners.setdefault(number, row)
    origins = [np.array([owners[number] for number in each], int).reshape(-1, 2) for each in ids]
    arrays = [laid(model[RANK], place, mine)]
    given = {"mask": owned[RANK], "leading": owned[RANK].sum(), "first": None}[owning]
    ours = ids[RANK].tolist() if mine.random() < 0.5 else ids[RANK]
    plan = transports.ghosts(world(), *arrays, ids=ours, owned=given)
    assert_mirrors(plan, arrays, [model], [origins])
    if place != "opencl" or seed % 8 == 0:
        assert_sums_back(plan, arrays, [model], [origins])


def test_ghosts_on_a_rank_without_rows_may_have_any_dtype():
    ids, u = ([], np.array([])) if RANK == 1 else (iter([7]), np.full((1, 2), RANK, "i2"))
    transports.ghosts(world(), u, ids=ids)()
    assert not u.any()


def test_the_memory_for_ghosts_by_id_follows_a_ranks_own_rows():
    count = 50_000
    ids = np.r_[np.arange(count) * SIZE + RANK, NEXT] * 2**40
    u = ids * (np.arange(count + 1) < count)
    tracemalloc.start()
    transports.ghosts(world(), u, ids=ids, owned=count)()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert u[-1] == ids[-1] and peak < 150 * count


@on_all_places
def test_many_ghosts_of_few_owners(place):
    count = 100_000
    u = put(np.arange(2.0 * count) + RANK / 8, place)
    owners, sources = np.repeat([NEXT, PREVIOUS], count // 2), np.arange(count)[::-1]
    transports.ghosts(world(), u, rows=range(count, 2 * count), owners=owners, sources=sources)()
    assert_all_equal([u], [np.r_[np.arange(count) + RANK / 8, sources + owners / 8]])


def test_a_list_of_arrays_and_one_rank_for_all_rows():
    u, v = np.full(3, RANK), np.full((3, 2), RANK + 0.5)
    transports.ghosts(world(), [u, v], rows=(0, -1), owners=np.int8(NEXT), sources=[1, 1])()
    moved = transports.migrate(world(), PREVIOUS, (u[1:2], v[1:2]))
    assert u.tolist() == [NEXT, RANK, NEXT] and moved[1].tolist() == v[:1].tolist()


def test_a_step_takes_its_arrays_as_one_list_too(plain):
    cart = plain.Create_cart([plain.size], periods=[True])
    u, v, a, b = np.arange(16.0).reshape(4, 4)
    transports.halo(cart, [u, v])([a, b])
    assert [a.tolist(), b.tolist()] == [[10, 9, 10, 9], [14, 13, 14, 13]] and u[0] == 0
    cart.Free()
