"""Datatypes as bytes and as pickles. The stored samples must open for good."""

import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import datatypes as dt
from tests.support.strategies import descriptions
from tests.support.typemap import build

DATA = Path(__file__).parents[1] / "data"

ROW = dt.vector(3, 2, -5, dt.INT)
SAMPLE = dt.struct(
    [1, 2, 0, 1, 1, 1, 3],
    [0, 1000, -8, 2**40, 4000, 8000, 9000],
    [
        dt.resized(-4, 100, dt.hvector(2, 1, 300, ROW)),
        dt.indexed([2, 0, 1], [7, -300, 1], ROW),
        dt.hindexed([], [], dt.LONG_DOUBLE),
        dt.hindexed_block(2, [70_000, 0], dt.indexed_block(1, [3, 1], dt.SHORT_INT)),
        dt.subarray([4, 5], [2, 3], [1, 2], dt.C_FLOAT_COMPLEX, order="F"),
        dt.darray(6, 4, [7, 9], ["cyclic", "block"], [2, None], [2, 3], dt.DOUBLE),
        dt.contiguous(2, dt.WCHAR),
    ],
)
STORED = (DATA / "datatype-v1.bin").read_bytes()


def sealed(data):
    return data + zlib.crc32(data).to_bytes(4, "little")


def test_the_stored_samples_open():
    assert dt.from_bytes(STORED) == SAMPLE
    assert dt.to_bytes(SAMPLE) == STORED
    assert pickle.loads((DATA / "datatype.pickle").read_bytes()) == SAMPLE
    text = b"cdatatypes\n_rebuild\n(Vvector\nI3\nI2\nI5\ncdatatypes\n_rebuild\n(VINT\ntRtR."
    assert pickle.loads(text) == dt.vector(3, 2, 5, dt.INT)


def test_a_pickle_names_no_inner_class():
    assert b"datatypes." not in pickle.dumps(SAMPLE)


@given(descriptions())
def test_round_trip(description):
    datatype = build(description)
    assert dt.from_bytes(bytearray(dt.to_bytes(datatype))) == datatype


def test_extremes():
    wraps = dt.hindexed_block(0, [2**63 - 1, -(2**63), 5], dt.INT)
    deep = dt.BYTE
    for level in range(128):
        deep = dt.struct([1, level < 50], [0, 3], [deep, deep])
    for datatype in wraps, deep, dt.hvector(1, 1, -(2**63), dt.INT):
        assert dt.from_bytes(dt.to_bytes(datatype)) == datatype
    assert len(dt.to_bytes(deep)) < 128 * 32
    assert len(dt.to_bytes(dt.indexed_block(1, 10**9 + 3 * np.arange(10**5), "f8"))) < 10**5 + 64


def test_any_damage_is_found():
    flipped = [
        STORED[:at] + bytes([STORED[at] ^ 1 << bit]) + STORED[at + 1 :]
        for at in range(len(STORED))
        for bit in range(8)
    ]
    for data in *flipped, *(STORED[:length] for length in range(len(STORED))), STORED + b"\0":
        with pytest.raises(ValueError, match="stored datatype"):
            dt.from_bytes(data)
    with pytest.raises(ValueError, match="version 2"):
        dt.from_bytes(sealed(b"MPDT\2" + STORED[5:-4]))
    with pytest.raises(ValueError, match="'from_mpi' is no constructor"):
        dt.from_bytes(sealed(b"MPDT\1(\2s\10from_mpin"))
    with pytest.raises(TypeError, match="str"):
        dt.from_bytes("MPDT")
