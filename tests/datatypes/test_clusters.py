import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datatypes.clusters import clusters
from datatypes.folding import Placed, strided_bytes

GRID = np.arange(7 * 8 * 9, dtype="i4").reshape(7, 8, 9)
SLICES = st.builds(slice, st.integers(0, 3), st.integers(4, 7), st.sampled_from([1, 2, 3]))
VIEWS = st.builds(
    lambda box, flip, flat: GRID.ravel()[flat :: flat + 1][:9] if flat else GRID[box][::flip].T,
    st.tuples(SLICES, SLICES, SLICES),
    st.sampled_from([1, -1]),
    st.sampled_from([0, 0, 0, 8, 35]),
)


def placed(views):
    return [Placed(v.ctypes.data, strided_bytes(v.shape, v.strides, v.itemsize)) for v in views]


@given(st.lists(VIEWS | st.integers(0, 8).map(lambda i: GRID[..., i]), max_size=6))
def test_views_that_meet_are_in_one_cluster(views):
    found = clusters(placed(views))
    for i, j in itertools.combinations(range(len(views)), 2):
        if np.intersect1d(views[i], views[j]).size:
            assert any(i in each and j in each for each in found)


def test_the_boxes_of_a_grid_lie_apart():
    for width in 1, 2:
        cuts = np.s_[:width], np.s_[width:-width], np.s_[-width:]
        boxes = [GRID[box] for box in itertools.product(cuts, repeat=3)]
        assert not clusters(placed(boxes))
        assert clusters(placed([*boxes, GRID[:1, :1, :1]])) == [[0, 27]]
    assert not clusters(placed(np.zeros((3, 5000)).T))
