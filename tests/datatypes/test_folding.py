"""The compiled form follows the description, not the number of segments."""

from itertools import islice

import numpy as np
import pytest

import datatypes as dt
from datatypes.layout import EMPTY, Ragged, Repeat, Run, Sequence, Table

GAPPED = dt.vector(2, 1, 3, dt.INT)
FACE = [100 * i + 10 * j for i in range(3) for j in range(4)]


@pytest.mark.parametrize(
    ("datatype", "layout"),
    [
        (dt.vector(5, 3, 3, dt.INT), Run(60)),
        (dt.vector(1, 3, 99, dt.INT), Run(12)),
        (dt.vector(5, 0, 3, dt.INT), EMPTY),
        (dt.struct([1, 0, 2], [0, 99, 8], [dt.DOUBLE, dt.INT, dt.INT]), Run(16)),
        (dt.indexed([1, 2, 0, 3], [0, 1, 50, 3], dt.INT), Run(24)),
        (dt.subarray([4, 5, 6], [4, 5, 2], [0, 0, 1], dt.INT), Repeat(20, 24, Run(8))),
        (dt.indexed_block(2, [3, 8, 13], dt.INT), Repeat(3, 20, Run(8))),
        (dt.indexed([1, 1, 2], [0, 1, 5], dt.INT), Repeat(2, 20, Run(8))),
        (dt.hindexed_block(1, FACE, dt.INT), Repeat(3, 100, Repeat(4, 10, Run(4)))),
        (dt.struct([1, 1], [0, 99], [GAPPED, GAPPED]), Repeat(2, 99, Repeat(2, 12, Run(4)))),
        (dt.vector(4, 1, -1, dt.INT8_T), Repeat(4, -1, Run(1))),
    ],
    ids=repr,
)
def test_simplest_form(datatype, layout):
    assert datatype._placed.layout == layout


@pytest.mark.parametrize(
    ("datatype", "kind"),
    [
        (dt.indexed_block(1, [0, 1, 7, 12, 30], dt.INT), Table),  # one merge would not pay
        (dt.indexed_block(1, [*range(10), *range(20, 33)], dt.INT), Ragged),
        (dt.struct([1, 1], [0, 16], [dt.DOUBLE, dt.INT]), Ragged),
        (dt.struct([1, 1], [0, 16], [dt.DOUBLE, GAPPED]), Sequence),
    ],
    ids=repr,
)
def test_irregular_types(datatype, kind):
    assert type(datatype._placed.layout) is kind


def test_a_trillion_segments():
    datatype = dt.vector(10**6, 1, 3, dt.vector(10**6, 1, 2, dt.INT))
    assert datatype.size == 4 * 10**12
    assert list(islice(datatype.segments(), 2)) == [(0, 4), (8, 4)]
    last = datatype._placed.layout.locate(np.array([datatype.size - 1]))
    assert last.tolist() == [datatype.true_extent - 1]


def test_a_million_blocks_stay_in_numpy_tables():
    lengths = np.random.default_rng(0).integers(1, 4, 10**6)
    layout = dt.indexed(lengths, 4 * np.arange(10**6), dt.INT)._placed.layout
    assert np.array_equal(layout.displacements, 16 * np.arange(10**6))
    assert np.array_equal(np.diff(layout.starts), 4 * lengths)


def test_a_child_reused_at_every_level_stays_cheap():
    def doubling():
        datatype = dt.INT
        for _ in range(40):
            at = [0, datatype.extent + 4, datatype.extent + 12]
            datatype = dt.struct([1, 1, 1], at, [datatype, dt.INT, datatype])
        return datatype

    datatype = doubling()
    assert datatype.size == 4 * (2**41 - 1)
    assert datatype == doubling()
    assert len(repr(datatype)) < 5000
    last = datatype._placed.layout.locate(np.array([datatype.size - 1]))
    assert last.tolist() == [datatype.true_extent - 1]
