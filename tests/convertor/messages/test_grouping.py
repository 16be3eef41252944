"""The counting sort of rows by rank, on the host and on a GPU, beside NumPy's stable sort."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convertor.messages.grouping import Grouping
from convertor.messages.whole_numbers import checked_rows
from tests.support.places import GPU, HOST_AND_DEVICE, put

on_all_places = pytest.mark.parametrize("place", HOST_AND_DEVICE)


def as_list(rows):
    return np.asarray(rows.fetch() if hasattr(rows, "fetch") else rows).tolist()


@on_all_places
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    most=st.sampled_from([3, 200, 10_000, 150_000]),
    size=st.sampled_from([1, 2, 27, 100, 3000]),
    leaving=st.sampled_from([0, 0.01, 0.5, 1]),
    dtype=st.sampled_from(["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", ">i4"]),
    in_place=st.booleans(),
)
def test_groups(place, seed, most, size, leaving, dtype, in_place):
    rng = np.random.default_rng(seed)
    count, home, drop = rng.integers(1, most), rng.integers(size), dtype[0] != "u" and seed % 2
    keys = np.where(rng.random(count) < leaving, rng.integers(-2 * drop, size, count), home)
    rows = None if in_place or seed % 3 else rng.integers(-50, 50, count)
    step = 1 + (seed % 5 == 0)
    given = put(keys.astype(dtype).repeat(step), "host" if dtype[0] == ">" else place)[::step]
    chosen = None if rows is None else checked_rows(put(rows, place), 50)
    grouping = Grouping(given, size, "keys", count, home, drop, in_place, chosen)

    numbers = np.arange(count) if rows is None else rows % 50
    wanted = [key for key in np.unique(keys) if key >= 0 and not (in_place and key == home)]
    assert [key for key, _ in grouping.groups] == wanted
    order = np.argsort(keys, kind="stable")
    found = [row for _, group in grouping.groups for row in as_list(group)]
    assert found == numbers[order[np.isin(keys[order], wanted)]].tolist()
    assert [len(group) for _, group in grouping.groups] == (
        np.bincount(keys[keys >= 0], minlength=size)[wanted].tolist()
    )
    if in_place:
        leavers = np.flatnonzero(keys != home)
        assert as_list(grouping.leavers) == leavers.tolist()
        assert (
            as_list(grouping.last_stayers(len(leavers)))
            == np.flatnonzero(keys == home)[::-1][: len(leavers)].tolist()
        )
    if place == "device" and GPU == "cuda" and dtype[0] != ">":
        assert all(hasattr(group, "fetch") for _, group in grouping.groups)


@on_all_places
def test_so_many_keys_that_a_gpu_has_long_tiles(place):
    keys = np.zeros(3_000_001, "i1")
    keys[::1000] = 1
    grouping = Grouping(put(keys, place), 2, "keys", len(keys), 0, False, True)
    assert (
        as_list(grouping.leavers) == as_list(grouping.groups[0][1]) == [*range(0, len(keys), 1000)]
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_negative_zero_is_rank_0(dtype):
    grouping = Grouping(np.full(200, -0.0, dtype), 2, "keys", 200, 0, False, True)
    assert not grouping.groups and not len(grouping.leavers)


@on_all_places
@pytest.mark.parametrize(
    ("key", "dtype", "text"),
    [
        (-7, "i4", "got -7 at index 4321"),
        (3, "i8", "got 3 at index 4321"),
        (2**32, "i8", "got 4294967296 at"),
        (255, "u1", "got 255 at"),
        (0.5, "f4", "whole numbers, got 0.5"),
        (np.nan, "f8", "whole numbers, got nan"),
        (-np.inf, "f8", "whole numbers, got -inf"),
    ],
)
def test_a_key_that_is_no_rank_is_named(place, key, dtype, text):
    keys = np.zeros(5000, dtype)
    keys[4321] = key
    with pytest.raises(ValueError, match=text):
        Grouping(put(keys, place), 3, "keys", len(keys))
