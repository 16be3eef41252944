"""Threads that share the caches and pools. Without the GIL they really run at once."""

import sys
import sysconfig

import numpy as np
import pytest

import convertor
from tests.support.places import HOST_AND_DEVICE, noise, put
from tests.support.processes import python
from tests.support.threads import together


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_importing_leaves_the_gil_off():
    assert not sys._is_gil_enabled()
    assert "False" in python("import sys, transports; print(sys._is_gil_enabled())")


def test_new_shapes_evict_each_other_from_the_cache():
    array = noise((64, 64), "u2")

    def work(thread):
        for i in range(1500):
            view = array[i % 53 + 1 :: -1, thread % 2 : i % 59 + 2]
            assert convertor.pack(view).tobytes() == view.tobytes()

    together(work)


@pytest.mark.parametrize("place", HOST_AND_DEVICE)
def test_threads_meet_in_the_first_use_of_a_region(place):
    original, rng = noise((3000, 8), "u8"), np.random.default_rng(0)
    array, cases = put(original, place), []
    for _ in range(300 if place == "host" else 10):
        rows = rng.integers(0, 3000, 2500)
        region = convertor.concat(array[:, 1], convertor.take(array, rows))
        cases.append((region, original[:, 1].tobytes() + original[rows].tobytes()))

    def work(thread):
        for region, expected in cases:
            cursor, out = convertor.Convertor(region), np.empty(len(expected) - 8 * thread, "u1")
            cursor.position = 8 * thread
            cursor.pack(out)
            assert out.tobytes() == expected[8 * thread :]

    together(work)


def test_no_two_threads_get_one_pooled_buffer():
    def work(thread):
        source, target = np.full((2, 300), thread), np.zeros((300, 2), int)
        for step in range(10_000):
            source[0] = step
            convertor.copy(target[:, 0], source[0, ::-1])
            convertor.copy(target[:, 1], source[1, ::-1])
            assert (target == (step, thread)).all()

    together(work)


def test_a_shared_convertor_gives_each_fragment_once():
    cursor, got = convertor.Convertor(np.arange(40_000)[::2]), []

    def work(_):
        out = np.empty(1, int)
        while cursor.position < cursor.size:
            try:
                got.extend(out[: cursor.pack(out) // 8].tolist())
            except RuntimeError as error:
                assert "clone()" in str(error)

    together(work)
    assert sorted(got) == list(range(0, 40_000, 2))
