import numpy as np
import pytest

from convertor.ring.records import as_records

RECORD = np.dtype([("cell", "i2", 2), ("weight", "f4")])


@pytest.mark.parametrize(
    ("given", "dtype", "wanted"),
    [
        (3, "u8", 3),
        ([1, 2.0, np.int8(3)], "u1", [1, 2, 3]),
        ([2**64 - 1, 0], "u8", [2**64 - 1, 0]),
        (np.arange(3), "i2", [0, 1, 2]),
        ([0.1, np.nan], "f4", [0.1, np.nan]),
        ([([1, 2], np.nan)], RECORD, [([1, 2], np.nan)]),
        ([], RECORD, []),
        (range(4), ("i4", 4), [0, 1, 2, 3]),
    ],
)
def test_records_as_users_write_them(given, dtype, wanted):
    dtype = np.dtype(dtype)
    assert as_records(given, dtype).tobytes() == np.array(wanted, dtype.base).tobytes()


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (1.5, "i8"),
        ([1, 2.5], "i4"),
        ([0.5], bool),
        (np.array([1, 2**40]), "i4"),
        (np.int64(300), "i1"),
        ([([1, 2.5], 0)], RECORD),
        (np.array([([1, 70000], 0)], [("cell", "i4", 2), ("weight", "f4")]), RECORD),
    ],
)
def test_no_integer_is_cut(given, dtype):
    with pytest.raises(ValueError, match="cannot hold"):
        as_records(given, np.dtype(dtype))
