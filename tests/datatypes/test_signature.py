"""Counts and signatures, against the naive typemap and MPI."""

from itertools import accumulate

import pytest
from hypothesis import given
from mpi4py import MPI

import datatypes as dt
from tests.support.strategies import small_descriptions
from tests.support.typemap import build, signature

pytestmark = pytest.mark.mpi


@given(small_descriptions())
def test_counts_at_every_length(description):
    datatype, names = build(description), signature(description)
    ends = [0, *accumulate(getattr(dt, name).size for name in 3 * names)]
    elements = {end: count for count, end in enumerate(ends)}
    items = {count * datatype.size: count for count in (3, 2, 1, 0)}
    for nbytes in {*range(40), *range(max(0, 2 * datatype.size - 40), 2 * datatype.size + 40)}:
        if nbytes <= ends[-1] or not names:
            assert dt.get_elements(datatype, nbytes) == elements.get(nbytes)
            assert dt.get_count(datatype, nbytes) == items.get(nbytes)


def test_counts_as_mpi_gives_them():
    record = MPI.Datatype.Create_struct([1, 2], [0, 8], [MPI.INT, MPI.DOUBLE]).Commit()
    status, room = MPI.Status(), bytearray(96)
    for nbytes in 0, 4, 12, 20, 24, 40:
        MPI.COMM_SELF.Sendrecv(bytes(nbytes), 0, 0, [room, 4, record], 0, 0, status)
        count = status.Get_count(record)
        assert dt.get_count(record, nbytes) == (None if count == MPI.UNDEFINED else count)
        assert dt.get_elements(record, nbytes) == status.Get_elements(record)
    record.Free()


def test_counts_of_huge_types_and_bad_arguments():
    assert dt.get_elements(dt.vector(10**12, 2, 3, dt.SHORT_INT), 6 * 10**11 + 2) == 2 * 10**11 + 1
    assert dt.get_elements("c16", 32) == 2
    with pytest.raises(ValueError, match=r"nbytes.*-1"):
        dt.get_count(dt.INT, -1)
    with pytest.raises(TypeError, match="datatype"):
        dt.get_elements(None, 4)


@given(small_descriptions(), small_descriptions())
def test_signatures_match_when_their_elements_do(first, second):
    names = signature(first)
    assert dt.signatures_match(build(first), build(second)) == (names == signature(second))

    def listed(names):
        return dt.struct([1] * len(names), [0] * len(names), [getattr(dt, name) for name in names])

    assert dt.signatures_match(build(first), listed(names))
    assert dt.signatures_match(build(first), listed(names[::-1])) == (names == names[::-1])


def test_huge_signatures_match_however_they_are_grouped():
    def record(*blocks):
        return dt.struct([n for n, _ in blocks], [0] * len(blocks), [t for _, t in blocks])

    pairs = dt.contiguous(10**15, dt.DOUBLE_INT)
    turned = record((1, dt.INT), (1, dt.DOUBLE))
    assert dt.signatures_match(pairs, record((1, dt.DOUBLE), (10**15 - 1, turned), (1, dt.INT)))
    assert not dt.signatures_match(pairs, dt.contiguous(10**15, turned))
    assert not dt.signatures_match(dt.INT, dt.INT32_T)
    assert dt.signatures_match(MPI.DOUBLE, "f8")
