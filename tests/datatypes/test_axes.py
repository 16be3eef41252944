import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datatypes as dt
from datatypes.axes import aligned, is_disjoint, may_meet
from datatypes.datatype import place
from datatypes.folding import strided_bytes
from datatypes.layout import Run
from tests.support.strategies import small_descriptions, views
from tests.support.typemap import build, offsets_of

BASE = np.zeros((6, 4, 12), "u2")


def placed(view):
    array = view(BASE)
    offset = array.ctypes.data - BASE.ctypes.data
    return offset, strided_bytes(array.shape, array.strides, array.itemsize)


def offsets(offset, layout):
    return (offset + layout.locate(np.arange(layout.size))).tolist()


@settings(max_examples=300)
@given(views(BASE.shape), views(BASE.shape))
def test_views_meet_exactly_when_they_share_a_byte(first, second):
    (here, one), (there, other) = placed(first), placed(second)
    shared = set(offsets(here, one)) & set(offsets(there, other))
    assert may_meet(one, other, there - here) == bool(shared)


@settings(max_examples=300)
@given(views(BASE.shape, (2, 2, 6)), views(BASE.shape, (2, 2, 6)))
def test_aligning_pairs_the_same_bytes(first, second):
    before = [(0, placed(view)[1]) for view in (first, second)]
    after = aligned(before[0][1], before[1][1])
    pairs = [sorted(zip(offsets(*a), offsets(*b), strict=True)) for a, b in (before, after)]
    assert pairs[0] == pairs[1]


def test_equal_permutations_become_runs():
    layout = placed(lambda a: a[::-1].transpose(2, 0, 1))[1]
    assert [each.layout for each in aligned(layout, layout)] == [Run(BASE.nbytes)] * 2


@settings(max_examples=300)
@given(small_descriptions(), st.integers(1, 3), st.booleans())
def test_no_layout_with_a_byte_twice_counts_as_disjoint(description, count, sorting):
    layout = place(build(description), count).layout
    offsets = offsets_of(layout.runs(0))
    assert len(set(offsets)) == len(offsets) or not is_disjoint(layout, sorting)


@pytest.mark.parametrize(
    "datatype",
    [
        dt.from_view((array := np.zeros((4, 5, 6)))[::-1, 1:].transpose(2, 0, 1), array),
        dt.indexed_block(2, [9, 0, 4, 2], dt.DOUBLE),
        dt.indexed([1, 3, 2], [9, 0, 4], dt.resized(0, 16, dt.DOUBLE)),
        dt.hvector(3, 1, 8, dt.indexed_block(1, [9, 0, 3], dt.resized(0, 24, dt.DOUBLE))),
        dt.struct([1, 2], [64, 0], [dt.vector(2, 1, 3, dt.INT), dt.DOUBLE]),
    ],
)
def test_common_layouts_count_as_disjoint(datatype):
    assert is_disjoint(datatype._placed.layout)
