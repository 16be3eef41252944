"""Plans that scale and combine, and their adjoints."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from convertor.memcpy.operations import OPERATIONS
from tests.support.operations import UFUNCS
from tests.support.places import get, put
from tests.support.plans import on_every_route, routes, world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from transports import Piece

NUMBERS = ["i1", "u2", "i4", "u8", "f2", "f4", "f8", "g", "c8", "c16", "G", ml_dtypes.bfloat16]
on_each_memory = routes(("host", None), ("device", None))


def values(rank, dtype, shape=(7, 9)):
    rng, kind = np.random.default_rng(rank), np.dtype(dtype).kind
    if kind in "iub":
        return rng.integers(-200, 200, shape).astype(dtype)
    numbers = rng.normal(size=shape)
    return (numbers + 1j * rng.normal(size=shape) if kind == "c" else numbers).astype(dtype)


def stored(array, place):
    """CuPy lacks some dtypes, so the array is bytes with a last axis for those of an element."""
    return put(array[..., None].view("u1"), place)


def times(scale, array):
    if array.dtype.kind == "c":
        return times(scale, array.view(array.real.dtype)).view(array.dtype)
    return np.array(scale).astype(array.dtype) * array


@on_each_memory
@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("op", [None, "sum"])
def test_each_product_is_rounded_in_the_elements_own_type(place, via, dtype, op):
    dtype = np.dtype(dtype)
    scales = [(-3, 7), (-1, 5), (2, 1)] if dtype.kind in "iu" else [(0.3, 7), (-1, 0.7), (0.1, 1)]
    for (first, second), (dest, source) in itertools.product(
        scales, [(NEXT, PREVIOUS), [RANK] * 2]
    ):
        u, v = stored(values(RANK, dtype), place), stored(old := values(9, dtype), place)
        sends = [Piece([u[:, 1:], dtype], dest, scale=first)]
        world().Exchange_init(sends, [Piece([v[:, :-1], dtype], source, scale=second)], op=op)()
        arrived = times(second, times(first, values(source, dtype)[:, 1:].copy()))
        old[:, :-1] = old[:, :-1] + arrived if op else arrived
        assert np.array_equal(get(v).view(dtype)[..., 0], old)
        assert np.array_equal(get(u).view(dtype)[..., 0], values(RANK, dtype))


@on_each_memory
@pytest.mark.parametrize("dtype", ["?", "i2", "u8", "f4", "f8", "c8", "c16"])
def test_every_operation_on_boxes_that_overlap(place, via, dtype):
    boxes = np.s_[:5, :6], np.s_[2:, 3:], np.s_[4::-1, 7:1:-1]
    for op in (name for name, each in OPERATIONS.items() if np.dtype(dtype).kind in each.kinds):
        wanted, sent = values(9, dtype), values(PREVIOUS, dtype, (3, 5, 6))
        if op == "prod" and wanted.dtype.kind == "c":  # NumPy may fuse its products
            wanted, sent = wanted.round(), sent.round()
        u, v = (
            put(sent if SIZE == 1 else world().sendrecv(sent, PREVIOUS), place),
            put(wanted, place),
        )
        sends = [(u[k], NEXT) for k in range(3)]
        world().Exchange_init(sends, [(v[box], PREVIOUS) for box in boxes], op=op)()
        for box, each in zip(boxes, sent, strict=True):
            wanted[box] = UFUNCS[op](wanted[box], each)
        assert np.array_equal(get(v), wanted), op


@on_every_route
def test_records_concats_and_repeated_indices_are_summed(place, via):
    record = np.dtype([("n", "i2"), ("x", "f8", 2)], align=True)
    ones = np.ones(5, record)
    raw, a, b = put(ones.view("u1"), place), put(np.ones(6, "i4"), place), put(np.ones(6), place)
    sources = [put(each, place) for each in (ones.view("u1"), np.ones(3, "i4"), np.ones(4))]
    sends = [[sources[0], record], convertor.concat(*sources[1:])]
    receives = [[raw, record], convertor.concat(a[::2], convertor.take(b, [4, 1, 4, 4]))]
    plan = world().Exchange_init(
        [(each, NEXT) for each in sends], [(each, PREVIOUS) for each in receives], op="sum", via=via
    )
    plan(), plan()
    assert (get(raw).view(record)["n"] == 3).all() and (get(raw).view(record)["x"] == 3).all()
    assert (get(a).tolist(), get(b).tolist()) == ([3, 1] * 3, [1, 3, 1, 1, 7, 1])


@on_each_memory
def test_other_arrays_may_be_less_aligned(place, via):
    memory = put(np.zeros(3 * 256, "u1"), place)
    for op, offset in itertools.product([None, "sum"], [8, 4, 1]):
        u = put(np.zeros(256, "u1"), place)
        sends, receives = [([u[:64], "f8"], NEXT)], [([u[128:192], "f8"], PREVIOUS)]
        plan = world().Exchange_init(sends, receives, arrays=[u], op=op)
        other = memory[256 + offset :][:256]
        convertor.copy(other, (np.arange(32.0) + RANK).view("u1"))
        plan(other)
        wanted = np.arange(8.0) + PREVIOUS + (np.arange(16.0, 24) + RANK if op else 0)
        assert get(other).copy().view("f8")[16:24].tolist() == wanted.tolist()


@pytest.mark.parametrize("scale", [np.float32(2), np.int8(2), np.array(2.0), 2.0, 2 + 2**64])
def test_a_scale_is_any_real_number(scale):
    u = np.array([[3, 0]])
    world().Exchange_init([Piece(u[:, 0], NEXT, scale=scale)], [Piece(u[:, 1], PREVIOUS)])()
    assert u.tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("dtype", "scale", "text"),
    [
        ("i4", 0.5, "needs a whole scale"),
        ("f8", 1j, "must be a real number"),
        ("f8", True, "must be a real number"),
        ("f8", "2", "must be a real number"),
        ("f8", np.ones(2), "must be a real number"),
        ("f8", np.nan, "must be finite"),
        ("c8", 1e300, "too large for a message of complex64"),
        *((each, -1, "only numbers") for each in ("?", "M8[s]", "m8[s]", "U2", "f8,f8", ">f8")),
    ],
)
def test_a_scale_that_does_not_fit_raises_on_all_ranks(dtype, scale, text):
    u = np.zeros(4, dtype)
    with pytest.raises(ValueError, match=rf"on rank 0, sends\[0\]: .*{text}"):
        world().Exchange_init(
            [Piece(u[:2], NEXT, 0, scale if RANK == 0 else 1)], [(u[2:], PREVIOUS)]
        )


def test_a_reversed_plan_keeps_its_scales_and_outlives_the_first():
    u = np.array([1.0, 10])
    plan = world().Exchange_init([Piece(u[:1], NEXT, 0, 2)], [Piece(u[1:], PREVIOUS, 0, -3)])
    back, adjoint = plan.reversed(), plan.adjoint()
    plan.Free()
    back()
    assert u.tolist() == [-60, 10]
    adjoint()
    assert u.tolist() == [-120, 0]


@on_each_memory
def test_the_adjoint_of_a_halo_moves_ghosts_to_their_owners(place, via):
    cart = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(SIZE, 3), [True] * 3)
    u, v = put(values(RANK, "f8", (9, 8, 7)), place), put(values(RANK, "f8", (9, 8, 7)), place)
    plan = transports.halo(cart, u, width=2)
    plan.adjoint()()
    plan.reversed(op="sum")(v)
    wanted = np.pad(get(v)[2:-2, 2:-2, 2:-2], 2)
    assert np.array_equal(get(u), wanted)
    cart.Free()


def test_what_has_no_adjoint_raises_on_all_ranks():
    u, flags = np.zeros(9), np.zeros(4, bool)
    twice = convertor.take(u, [5, 6, 5] if RANK == 0 else [5, 6, 7])
    for sent, received, op, text in [
        (u[:3], u[3:6], "max", "not linear"),
        (u[:3], twice, None, "receives that overlap"),
        (flags[:2], flags[2:], None, "'sum' is not defined"),
        (np.broadcast_to(1.0, 3), u[:3], None, "read-only"),
    ]:
        plan = world().Exchange_init([(sent, NEXT)], [(received, PREVIOUS)], op=op)
        with pytest.raises(ValueError, match=text):
            plan.adjoint()


def test_receives_that_interleave_do_not_overlap():
    u = np.arange(12.0)
    sends = [(u[:3], NEXT), (u[3:6], NEXT)]
    receives = [(convertor.take(u, rows), PREVIOUS) for rows in ([6, 9, 11], [10, 7, 8])]
    world().Exchange_init(sends, receives).adjoint()()
    assert u.tolist() == [6, 10, 13, 13, 11, 13] + [0] * 6
