import itertools
import os
import subprocess
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings

import convertor
import datatypes as dt
from convertor.packing import copying
from datatypes.axes import may_meet
from tests.support.places import HOST_AND_DEVICE, get, needs, needs_opencl, noise, put
from tests.support.processes import ROOT
from tests.support.strategies import small_descriptions, views
from tests.support.typemap import build

SHAPE, LENGTHS = (7, 9, 40), (3, 4, 18)
PLACES = "host", "pinned", "managed", "device", "opencl"
between = pytest.mark.parametrize(
    "places",
    [
        pytest.param(pair, id="-from-".join(pair), marks=needs(*pair))
        for pair in itertools.product(PLACES, repeat=2)
    ],
)
everywhere = pytest.mark.parametrize("place", HOST_AND_DEVICE)


def check(places, originals, into, out_of):
    """Beside a pack and an unpack on the host, which have tests of their own."""
    target, source = map(put, originals, places)
    convertor.copy(into(target), out_of(source))
    wanted = originals[0].copy()
    convertor.unpack(convertor.pack(out_of(originals[1])), into(wanted))
    assert get(target).tobytes() == wanted.tobytes()
    assert get(source).tobytes() == originals[1].tobytes()


@between
@settings(max_examples=25)
@given(views(SHAPE, LENGTHS), views(SHAPE, LENGTHS))
def test_views(places, into, out_of):
    arrays = [noise(SHAPE, "f4", seed) for seed in (1, 2)]
    check(places, arrays, into, lambda array: convertor.Region(out_of(array)))


@between
@settings(max_examples=15)
@given(small_descriptions())
def test_datatypes_to_and_from_a_column(places, description):
    datatype = build(description)
    origin = max(0, -datatype.true_lb)
    typed = noise(origin + max(0, datatype.true_lb) + datatype.true_extent + 1, seed=1)
    arrays = [noise((datatype.size + 1, 2), seed=2), typed]
    messages = [lambda a: a[:-1, 1], lambda a: convertor.Region(a, datatype, 1, origin)]
    check(places, arrays, *messages)
    if sum(n for _, n in datatype.segments()) == len(
        {at + i for at, n in datatype.segments() for i in range(n)}
    ):
        check(places, arrays[::-1], *messages[::-1])


@between
def test_selections_and_records(places):
    rows, arrays = (
        np.random.default_rng(0).permutation(40)[:20],
        [noise((40, 6), "u4", s) for s in (1, 2)],
    )
    record = dt.resized(0, 24, dt.struct([1, 1], [0, 12], [dt.DOUBLE, dt.INT]))
    messages = [
        lambda a: convertor.take(a, rows),
        lambda a: convertor.concat(a[:10], a[20:, 3:]),
        lambda a: [a, 40, record],
        lambda a: a[20:],
        lambda a: convertor.concat(a[:5], a[5:20]),  # which is one run
    ]
    for into, out_of in itertools.product(messages, repeat=2):
        check(places, arrays, into, out_of)


@everywhere
def test_indices_on_the_device_on_both_sides(place):
    rows = [np.random.default_rng(seed).permutation(50)[:30] for seed in (1, 2)]
    wanted, values = np.zeros((50, 3)), np.arange(150.0).reshape(50, 3)
    target, source = put(wanted, place), put(values, place)
    convertor.copy(
        *(convertor.take(a, put(i, place)) for a, i in zip((target, source), rows, strict=True))
    )
    wanted[rows[0]] = values[rows[1]]
    assert np.array_equal(get(target), wanted)


@between
def test_many_fragments(places):
    arrays = [noise((1500, 1001), "u8", 1), noise((1002, 1500), "u8", 2)]
    check(places, arrays, lambda a: a[:1499, 1:], lambda a: a[1:-1, 1:].T)


@everywhere
@settings(max_examples=60)
@given(views(SHAPE, LENGTHS), views(SHAPE, LENGTHS))
def test_within_one_array_the_result_is_numpys(place, into, out_of):
    wanted = noise(SHAPE, "u2")
    array = put(wanted, place)
    convertor.copy(into(array), convertor.Region(out_of(array)))
    into(wanted)[...] = out_of(wanted).copy().reshape(into(wanted).shape)
    assert np.array_equal(get(array), wanted)


@everywhere
def test_overlapping_selections(place):
    array, order = put(np.arange(5000), place), np.random.default_rng(0).permutation(5000)
    convertor.copy(array, convertor.take(array, order))
    convertor.copy(convertor.concat(array[10:], array[:10]), array)
    assert np.array_equal(get(array), np.roll(order, 10))


@everywhere
def test_views_that_only_interleave_need_no_temporary(place, monkeypatch):
    wanted = noise((8, 8, 8), "u8")
    u = put(wanted, place)
    monkeypatch.setattr(copying, "meeting", meeting := mock.Mock(wraps=copying.meeting))
    convertor.copy(u[:, :, 0], u[:, :, -2])
    convertor.copy(convertor.concat(u[:, 0], u[:, -1]), convertor.concat(u[:, -2], u[:, 1]))
    wanted[:, :, 0] = wanted[:, :, -2]
    wanted[:, [0, -1]] = wanted[:, [-2, 1]]
    assert [may_meet(*call.args) for call in meeting.call_args_list] == [False, False]
    assert np.array_equal(get(u), wanted)


def test_the_host_needs_no_temporary_of_the_messages_size():
    array = noise((2000, 2000, 3), "u4")
    wanted = array[:, :, 0].T.copy()
    tracemalloc.start()
    convertor.copy(array[:, :, 1], array[:, :, 0].T)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < wanted.nbytes // 10 and np.array_equal(array[:, :, 1], wanted)


@pytest.mark.parametrize(
    ("place", "module"),
    [("host", "numpy"), *(pytest.param(p, "staged", marks=needs(p)) for p in ("device", "opencl"))],
)
def test_a_forced_module_is_used(place, module, monkeypatch):
    arrays = [noise((1200, 1000), "u8", seed) for seed in (1, 2)]
    target, source = (put(array, place) for array in arrays)
    (forced,), calls = convertor.memcpy.selection.allowed_modules(module), []
    monkeypatch.setattr(forced, "copy", lambda *a, copy=forced.copy: (calls.append(a), copy(*a))[1])
    monkeypatch.setenv("CONVERTOR_MEMCPY", module)
    convertor.copy(target[:, 1:], source[::-1, :-1])
    arrays[0][:, 1:] = arrays[1][::-1, :-1]
    assert calls and np.array_equal(get(target), arrays[0])


def test_a_ctypes_array_of_numpys():
    target = np.zeros(3)
    convertor.copy(np.ctypeslib.as_ctypes(target), np.arange(6.0)[::2])
    assert target.tolist() == [0, 2, 4]


def test_a_source_may_be_broadcast_and_bytes():
    target = np.zeros((3, 4), "u4")
    convertor.copy(target[:, ::2], np.broadcast_to(np.array([1, 2], "u4").view("u1"), (3, 8)))
    assert target.tolist() == [[1, 0, 2, 0]] * 3
    convertor.copy(target[:0], b"")


@pytest.mark.parametrize(
    ("dst", "src", "error", "text"),
    [
        (np.zeros(3), np.ones(4), ValueError, "dst has 24 bytes but src has 32"),
        (np.zeros(4), np.ones(3), ValueError, "dst has 32 bytes but src has 24"),
        (bytes(8), np.ones(1), BufferError, "read-only"),
        (
            np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)),
            np.ones(3),
            ValueError,
            "overlaps itself",
        ),
        (np.zeros(1), 1.0, TypeError, "src must be an array"),
        (None, np.ones(1), TypeError, "dst must be an array"),
    ],
)
def test_mistakes_move_nothing(dst, src, error, text):
    with pytest.raises(error, match=text):
        convertor.copy(dst, src)
    assert not np.any(dst if isinstance(dst, np.ndarray) else 0)


TWO_DEVICES = """
import numpy as np, pyopencl as cl, pyopencl.array, convertor
from numpy import s_
from convertor.memcpy.staged import Staged
from tests.support.places import get, noise
devices = [d for p in cl.get_platforms() if "Portable" in p.name for d in p.get_devices()]
if len(devices) < 2:
    raise SystemExit(77)
staged, copy = [], Staged.copy
Staged.copy = lambda *arguments: (staged.append(1), copy(*arguments))[1]
both = cl.Context(devices)
for contexts in [cl.Context([each]) for each in devices], [both, both]:
    queues = [cl.CommandQueue(*each) for each in zip(contexts, devices)]
    for into, out_of in (s_[:, 1:], s_[::-1, :-1]), (s_[:600], s_[::2]), (s_[:], s_[:]):
        arrays = [noise((1200, 1000), "u8", seed) for seed in (1, 2)]
        target, source = map(cl.array.to_device, queues, arrays)
        convertor.copy(target[into], source[out_of], stream=queues[0])
        arrays[0][into] = arrays[1][out_of]
        assert np.array_equal(get(target), arrays[0])
    assert len(staged) == 3
"""


@needs_opencl
def test_between_two_opencl_devices():
    environment = os.environ | {"POCL_DEVICES": "pthread pthread"}
    job = subprocess.run(
        [sys.executable, "-c", TWO_DEVICES],
        env=environment,
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    if job.returncode == 77 and not os.environ.get("TESTS_NEED_OPENCL"):
        pytest.skip("PoCL gives no two devices here")
    assert job.returncode == 0, job.stderr


def test_views_of_the_same_strides_may_come_to_overlap():
    u = np.zeros((12, 5))
    for start in 6, 6, 1, 6, 1:
        u[:] = np.arange(u.size).reshape(u.shape)
        wanted = u[:5, 1:4].copy()
        convertor.copy(u[start : start + 5, 1:4], u[:5, 1:4])
        assert np.array_equal(u[start : start + 5, 1:4], wanted)


def test_arrays_of_one_shape_and_two_widths_are_told_of_their_elements():
    with pytest.raises(ValueError, match="float64 and float32"):
        convertor.copy(np.zeros(4), np.zeros(4, "f4"))
