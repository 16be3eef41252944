"""Bounds and segments, against the recorded cases and the naive typemap."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datatypes.datatype import place
from tests.support.strategies import small_descriptions
from tests.support.typemap import CASES, build, expand, merged


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_recorded_case(case):
    datatype = build(case["type"])
    for name in "size", "lb", "extent", "true_lb", "true_extent":
        assert getattr(datatype, name) == case[name], name
    assert [list(run) for run in datatype.segments(case["count"])] == case["segments"]


@settings(max_examples=1000)
@given(small_descriptions(), st.integers(0, 3))
def test_random_type_matches_the_naive_typemap(description, count):
    datatype, naive = build(description), expand(description)
    assert (datatype.size, datatype.lb, datatype.extent) == (
        len(naive.offsets),
        naive.lb,
        naive.extent,
    )
    assert datatype.true_lb == min(naive.offsets, default=0)
    assert datatype.true_lb + datatype.true_extent == max(naive.offsets, default=-1) + 1

    offsets = naive.repeated(count)
    assert list(datatype.segments(count)) == merged(offsets)
    first, layout = place(datatype, count)
    assert (first + layout.locate(np.arange(layout.size))).tolist() == offsets
    if offsets:
        low, high, grain, doubles_up = layout.reach
        assert (first + low, first + high) == (min(offsets), max(offsets) + 1)
        assert all((at - first) % grain == n % grain == 0 for at, n in merged(offsets))
        assert not (doubles_up and len(set(offsets)) == len(offsets))


@given(small_descriptions())
def test_datatypes_are_values(description):
    datatype = build(description)
    for twin in build(description), pickle.loads(pickle.dumps(datatype)):
        assert twin == datatype
        assert hash(twin) == hash(datatype)
        assert list(twin.segments(2)) == list(datatype.segments(2))
