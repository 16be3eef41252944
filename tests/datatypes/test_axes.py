import numpy as np
from hypothesis import given, settings

from datatypes.axes import aligned, may_meet
from datatypes.folding import strided_bytes
from datatypes.layout import Run
from tests.support.strategies import views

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
