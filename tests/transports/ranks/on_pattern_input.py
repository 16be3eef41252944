"""The arguments of patterns as people write them, and their mistakes."""

import warnings

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.support.plans import world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE

U = np.zeros((6, 4))
RIGHT = {
    "halo": {"arrays": [U]},
    "blocks": {"arrays": [[U]], "starts": [(4 * RANK, 0)]},
    "redistribute": {"src": U, "src_start": (6 * RANK, 0), "dst": U + 1, "dst_start": (0, 0)},
    "ghosts": {"arrays": [U], "rows": [0, 1], "owners": [0, 1], "sources": [2, 3]},
    "ids": {"arrays": [U], "ids": [*range(4 * RANK, 4 * RANK + 4), 0, 1], "owned": 4},
    "migrate": {"destinations": [0] * 6, "arrays": [U]},
    "route": {"destinations": [0, 1], "arrays": [U], "rows": [2, 3]},
}
TWICE = np.lib.stride_tricks.as_strided(np.zeros(6), U.shape, (8, 0))
MISTAKES = [
    ("halo", {"arrays": [U.astype("f4")]}, r"rank 0, the dtypes are float64, .* rank 1, float32"),
    ("halo", {"arrays": [U[:, :3]]}, r"rank 0, the shapes.* \(\*, 4\), .* rank 1, \(\*, 3\)"),
    ("halo", {"arrays": [U, U + 1]}, "rank 0, .* rank 1"),
    ("halo", {"arrays": [U[:0]]}, "rank 1, .* no room"),
    ("halo", {"arrays": [U[:1]]}, r"rank 0, .* length 1, .* rank 1, \[\[0\]\]"),
    ("halo", {"arrays": [None]}, r"rank 1, arrays.0. must be an array"),
    ("halo", {"arrays": []}, "rank 1, .* at least one array"),
    ("halo", {"width": (1, 2)}, r"rank 1, width must be .* \[\(1, 2\)\]"),
    ("halo", {"arrays": [np.broadcast_to(U, U.shape)]}, r"rank 1, arrays.0. is read-only"),
    ("halo", {"arrays": [TWICE]}, "rank 1, .* overlaps itself"),
    ("halo", {"arrays": [np.ma.array(U)]}, "rank 1, arrays.0. would lose its mask"),
    ("halo", {"width": -1}, "rank 1, width must not be negative"),
    ("halo", {"width": 1.0}, "rank 1, width must be an integer"),
    ("halo", {"axes": [2]}, "rank 1, axes .2. are out of range"),
    ("halo", {"axes": [1]}, r"rank 0, .* axes .* \[\(0,\)\], but on rank 1, \[\(1,\)\]"),
    ("halo", {"corners": False}, "corners is True, .* rank 1, False"),
    ("halo", {"staggered": 0}, r"staggered is None, but on rank 1, \[\[0\]\]"),
    ("halo", {"staggered": True}, "rank 1, staggered must name axes by their numbers"),
    ("halo", {"staggered": 1}, "rank 1, staggered is 1, but the grid has 1 axes"),
    ("halo", {"staggered": [(), ()]}, "rank 1, staggered must have the axes of each of the 1"),
    ("halo", {"periods": [8]}, "rank 1, periods needs starts"),
    ("halo", {"via": "mpi"}, "via is None, but on rank 1, mpi"),
    ("halo", {"arrays": [[U]], "starts": [(0,)]}, "pattern is halo, but on rank 1, halo with"),
    ("blocks", {"starts": [(3, 1)]}, r"rank 0, .* block 0 of rank 1, from \(3, 1\) up to \(4, 2\)"),
    ("blocks", {"starts": [4, 0]}, "rank 1, starts must have a tuple for each block"),
    ("blocks", {"starts": [(4.5, 0)]}, "rank 1, starts must be whole numbers, got 4.5"),
    ("blocks", {"starts": [(2**62, 0)]}, "rank 1, starts must lie within"),
    ("blocks", {"starts": [(4,)]}, "rank 0, .* axes along the grid"),
    ("blocks", {"starts": []}, r"rank 1, fields.0. has 1 block.s. for 0 start"),
    ("blocks", {"arrays": [U]}, "rank 1, fields.0. must be a list"),
    ("blocks", {"arrays": [[], []], "starts": []}, "number of fields is 1, but on rank 1, 2"),
    ("blocks", {"periods": [None, 2]}, r"periods is None, but on rank 1, \[None, 2\]"),
    ("blocks", {"periods": [True, True]}, "rank 1, periods must have each periodic axis's length"),
    ("blocks", {"periods": [8]}, "rank 1, periods must have 2 entries"),
    ("blocks", {"periods": [0, None]}, "rank 1, a period must be positive"),
    ("blocks", {"staggered": 0}, "rank 1, staggered needs a Cartesian"),
    ("blocks", {"arrays": [[U, U > 0]], "starts": [(4, 0), (4, 2)]}, r"fields.0..1. .* has bool"),
    ("redistribute", {"src_start": (5, 1)}, r"rank 0, src.0. overlaps .* rank 1, from \(5, 1\)"),
    ("redistribute", {"dst": U.astype("f4")}, "rank 1, src.* float64.* dst.* float32"),
    ("redistribute", {"src": U > 0, "dst": U > 0}, "rank 0, .* float64, but on rank 1, bool"),
    ("redistribute", {"dst_start": 0}, "rank 1, dst_start needs 2"),
    ("redistribute", {"dst_start": (1, -1)}, r"rank 1, no src has 6 .* \(1, -1\).* gaps=True"),
    ("redistribute", {"dst_start": np.s_[:5, :]}, "rank 1, dst_start has .* 0, but must select 6"),
    ("redistribute", {"dst_start": np.s_[::2, :]}, "rank 1, dst_start has slice"),
    ("redistribute", {"dst_start": [(0, 0), (6, 0)]}, "rank 1, dst has 1 block.s. for 2 start"),
    ("redistribute", {"dst": [U + 1, U + 2]}, "rank 1, src has 1 field.s., but dst has 2"),
    ("redistribute", {"gaps": True}, "gaps is False, but on rank 1, True"),
    ("ghosts", {"owners": [0, SIZE]}, f"rank 1, owners must be .* got {SIZE} at index 1"),
    ("ghosts", {"sources": [6, 0]}, "rank 0, among the sources of rank 1, index 6 is out"),
    ("ghosts", {"rows": [5, -1]}, "rank 1, rows has 5 more than once"),
    ("ghosts", {"sources": [2, -1]}, "rank 1, sources must not be negative, got -1 at index 1"),
    ("ghosts", {"sources": [1, 2]}, "rank 0, row 1 is among the sources of rank 1, .* a ghost"),
    ("ghosts", {"rows": None}, "rank 1, ghosts needs either ids"),
    ("ghosts", {"ids": range(6)}, "rank 1, ghosts takes either ids"),
    ("ids", {"owned": 5}, "id 0 is owned by row 0 of rank 0, and by row 4 of rank 1"),
    ("ids", {"ids": [4, 5, 4, 7, 0, 1]}, "id 4 is owned by row 0 of rank 1, and by row 2 of"),
    ("ids", {"ids": [4, 5, 6, 7, 0, -9]}, "no rank owns the id -9, which row 5 of rank 1 has"),
    ("ids", {"ids": [4, 5, 6, 7]}, r"rank 1, ids has length 4, for arrays.0. of shape \(6, 4\)"),
    ("ids", {"ids": [4, 5, 6, 7, 0, 0.5]}, "rank 1, ids must be whole numbers"),
    ("ids", {"owned": 7}, "rank 1, owned must be a mask, or a number of rows from 0 to 6"),
    ("ids", {"owned": [0, 1, 2, 3]}, "rank 1, owned must be a mask"),
    ("ids", {"owned": None}, "owned is given, but on rank 1, not given"),
    ("ghosts", {"rows": [0]}, "rank 1, there are 1 rows, but 2 sources"),
    ("ghosts", {"rows": [True, True]}, "rank 1, rows is a mask of length 2"),
    ("ghosts", {"arrays": [U[:, :2]]}, r"rank 0, .* \(\*, 4\), but on rank 1, \(\*, 2\)"),
    ("migrate", {"arrays": [np.ma.array(U)]}, "rank 1, arrays.0. would lose its mask"),
    ("migrate", {"destinations": [0] * 5 + [MPI.PROC_NULL]}, "rank 1, destinations .* at index 5"),
    ("migrate", {"destinations": np.full(6, 0.5)}, "rank 1, destinations must be whole numbers"),
    ("migrate", {"destinations": np.full(6, np.nan)}, "rank 1, destinations must be whole"),
    ("migrate", {"destinations": np.ones(6, bool)}, "rank 1, destinations must be integers"),
    ("migrate", {"destinations": [0]}, "rank 1, there are 1 destinations, but 6 rows"),
    ("migrate", {"arrays": [U.view("i8")]}, "rank 1, .* int64 .* rank 0 they are float64"),
    ("migrate", {"arrays": [U, U]}, "rank 1, .* float64 .* float64 .* rank 0 they are float64"),
    ("migrate", {"arrays": [U[:0], U[:0]], "destinations": []}, "rank 1, .* rank 0 they are"),
    ("migrate", {"arrays": [U, U[1:]]}, r"rank 1, arrays.0. has 6 rows, but arrays.1. has 5"),
    ("migrate", {"arrays": [U[0, 0, ...]]}, "rank 1, arrays.0. needs 1 or more axes"),
    ("migrate", {"arrays": [memoryview(U)]}, "rank 1, expected an array of NumPy"),
    ("migrate", {"destinations": MPI.PROC_NULL}, "rank 1, destinations .* drop=True"),
    ("migrate", {"destinations": SIZE, "drop": True}, f"rank 1, destinations .* got {SIZE}"),
    ("migrate", {"destinations": np.full(6, -0.5), "drop": True}, "rank 1, .* whole numbers"),
    ("migrate", {"destinations": np.full(6, 2**63, "u8"), "drop": True}, "rank 1, .* got 92233"),
    ("migrate", {"arrays": [[1.0] * 6]}, "rank 1, rows must come in arrays"),
    ("ids", {"owned": True}, "rank 1, owned must be a mask, or a number"),
    ("route", {"rows": [2, 6]}, "rank 1, index 6 is out of range"),
    ("route", {"rows": [2]}, "rank 1, there are 2 destinations, but 1 rows"),
    ("route", {"rows": [True, True]}, "rank 1, rows is a mask of length 2"),
    ("route", {"rows": [[2, 3]]}, "rank 1, rows"),
    ("route", {"rows": [2, 2.5]}, "rank 1, rows must be whole numbers"),
    ("route", {"destinations": [0, -1]}, "rank 1, destinations .* drop=True"),
    ("route", {"via": "mpi"}, "rank 1, the call is route with via='mpi', but on rank 0"),
    ("route", {"via": "post"}, "rank 1, via"),
    ("route", {"arrays": [U[:, :2]]}, r"rank 1, .* \(2,\), but on rank 0 .* \(4,\)"),
]


@pytest.mark.skipif(SIZE == 1, reason="it takes two to disagree")
@pytest.mark.parametrize(
    ("name", "mistake", "text"), MISTAKES, ids=[f"{m[0]}-{i}" for i, m in enumerate(MISTAKES)]
)
def test_the_mistake_of_one_rank_raises_on_all(ring, name, mistake, text):
    def call(arrays=(), destinations=None, **named):
        first = [] if destinations is None else [destinations]
        getattr(transports, {"blocks": "halo", "ids": "ghosts"}.get(name, name))(
            ring, *first, *arrays, **named
        )

    for _ in "new", "remembered":
        with pytest.raises(ValueError, match=text):
            call(**RIGHT[name] | (mistake if RANK == 1 else {}))
        call(**RIGHT[name])


def test_an_array_that_is_one_longer_needs_staggered(ring):
    p, u = np.zeros(6), np.zeros(7)
    with pytest.raises(ValueError, match=r"arrays.1. of shape \(7,\) is one longer .* staggered="):
        transports.halo(ring, p, u)
    for staggered, last in ([(), 0], 2), ([None, [-1]], 2), ((), 1):
        u[:] = np.arange(7)
        transports.halo(ring, p, u, staggered=staggered)()
        assert u[-1] == last


@pytest.mark.skipif(SIZE < 2, reason="it takes two to disagree")
def test_blocks_in_a_line_must_be_alike_across_it():
    cart = MPI.COMM_WORLD.Create_cart([SIZE, 1])
    with pytest.raises(
        ValueError, match=r"axis 1, arrays.0. has length \d .* rank \d length \d.* axis 0"
    ):
        transports.halo(cart, np.zeros((4, 4 + (RANK == 1))))
    cart.Free()


def test_a_block_that_is_longer_than_its_period_is_refused():
    with pytest.raises(ValueError, match="overlaps itself"):
        transports.halo(world(), [np.zeros((9, 3))], starts=[(0, RANK)], periods=[6, None])


def test_halo_needs_a_grid_or_starts():
    with pytest.raises(TypeError, match="needs starts=, or a Cartesian"):
        transports.halo(world(), U)


def test_slabs_that_forget_the_remainder_are_refused():
    src, dst = np.ones((3, 2)), np.zeros((3 * SIZE + 2, 2))
    arguments = world(), src, (3 * RANK, 0), dst, (0, 0)
    with pytest.raises(ValueError, match=rf"no src has 4 cell.* at \({3 * SIZE}, 0\)"):
        transports.redistribute(*arguments)
    transports.redistribute(*arguments, gaps=True)()
    assert dst[:-2].all() and not dst[-2:].any()


@pytest.mark.parametrize(
    "written",
    [
        lambda at: (at, 0),
        lambda at: [np.uint8(at), np.array(0)],
        lambda at: np.floor([at + 0.5, 0.5]),
        lambda at: (float(at), 0),
        lambda at: np.s_[at : at + 2, :],
        lambda at: np.s_[at:, 0],
        lambda at: np.s_[at : at + 2],
        lambda at: np.s_[at:, ...],
        lambda at: [(at, 0)],
        lambda at: np.array([[at, 0]], "u2"),
    ],
)
def test_a_start_in_any_form(written):
    src, dst = np.full((2, 3), RANK), np.zeros((2, 3), int)
    transports.redistribute(world(), src, written(2 * RANK), dst, written(2 * NEXT))()
    assert (dst == NEXT).all()


def test_a_scatter_from_one_rank_and_the_gather_back():
    whole, ours = np.arange(2.0 * SIZE), np.zeros(2)
    plan = transports.redistribute(
        world(), None if RANK else whole, None if RANK else 0, ours, 2 * RANK
    )
    plan()
    assert ours.tolist() == [2 * RANK, 2 * RANK + 1]
    gathered = plan.reversed().apply(-ours)
    assert gathered is None if RANK else np.array_equal(gathered, -whole)


def test_arrays_without_axes():
    src, dst = np.array(7.0), np.zeros(())
    transports.redistribute(world(), [] if RANK else src, (), dst, ())()
    assert dst == 7


def test_a_reduced_field_beside_a_full_one():
    cart = MPI.COMM_WORLD.Create_cart([SIZE, 1], [True, True])
    t, mean, line = np.full((4, 5), RANK), np.full((4, 1), RANK), np.full(4, RANK)
    transports.halo(cart, t, mean)()
    transports.halo(cart, line, axes=(0, None))()
    assert [each.ravel().tolist() for each in (t[:, 0], mean, line)] == [
        [PREVIOUS, RANK, RANK, NEXT]
    ] * 3
    cart.Free()


def test_labelled_arrays_stand_for_their_data(ring):
    xarray, pandas = pytest.importorskip("xarray"), pytest.importorskip("pandas")
    u = xarray.DataArray(np.full((4, 2), RANK), dims=("x", "z"))
    plan = transports.halo(ring, u)
    assert plan.apply(u)[:, 0].tolist() == [PREVIOUS, RANK, RANK, NEXT] and (u == RANK).all()
    plan()
    assert u[:, 1].data.tolist() == [PREVIOUS, RANK, RANK, NEXT]

    table = pandas.DataFrame({"owners": [NEXT, PREVIOUS], "sources": [1.0, 2.0]}, index=[0, 3])
    v = np.arange(4) + 10 * RANK
    transports.ghosts(ring, v, rows=table.index, owners=table.owners, sources=table.sources)()
    assert v[[0, 3]].tolist() == [10 * NEXT + 1, 10 * PREVIOUS + 2]
    (moved,) = transports.migrate(ring, table.owners.astype("Int64"), table.sources)
    assert sorted(moved) == [1, 2]
    starts = pandas.DataFrame({"x": [2.0 * RANK]})
    transports.halo(ring, [w := np.full(4, RANK)], starts=starts, periods=[2 * SIZE])()
    assert w.tolist() == [PREVIOUS, RANK, RANK, NEXT]
    with pytest.raises(ValueError, match="read-only"):
        transports.halo(ring, pandas.Series([1, None, 3, 4], dtype="Float64"))
    with pytest.raises(ValueError, match="would lose its missing values"):
        transports.migrate(ring, NEXT, pandas.Series([2**60 + 1, None], dtype="Int64"))


def test_rows_as_a_mask_and_whole_floats():
    u = np.arange(4) + 10 * RANK
    transports.ghosts(
        world(), u, rows=u % 10 >= 2, owners=float(NEXT), sources=np.floor([1.5, 0.5])
    )()
    assert u[2:].tolist() == [10 * NEXT + 1, 10 * NEXT]
    assert transports.migrate(world(), np.full(4, NEXT + 0.5) // 1, u)[0][0] == 10 * PREVIOUS
    with warnings.catch_warnings(action="error"):
        assert transports.route(world(), NEXT, u, rows=np.float16([0])).apply(u) == 10 * PREVIOUS


def test_a_subclass_comes_back_as_from_indexing(ring):
    class Measured(np.ndarray):
        def __array_finalize__(self, original):
            self.unit = getattr(original, "unit", None)

    lengths = np.ones(4).view(Measured)
    lengths.unit = "kpc"
    transposed = transports.redistribute(ring, lengths, 4 * RANK, np.zeros(4), 4 * NEXT)
    results = transports.halo(ring, lengths).apply(lengths), transposed.apply(lengths)
    for result in *results, *transports.migrate(ring, NEXT, lengths):
        assert type(result) is Measured and result.unit == "kpc" and result.tolist() == [1] * 4
