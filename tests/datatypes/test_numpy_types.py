import ml_dtypes
import numpy as np
import pytest

import datatypes as dt


@pytest.mark.parametrize(
    ("dtype", "datatype"),
    [
        ("?", dt.C_BOOL),
        ("i8", dt.INT64_T),
        (np.uint16, dt.UINT16_T),
        ("f2", dt.FLOAT16_T),
        (ml_dtypes.bfloat16, dt.BFLOAT16_T),
        (np.longdouble, dt.LONG_DOUBLE),
        (complex, dt.C_DOUBLE_COMPLEX),
        ("M8[s]", dt.INT64_T),
        ("S5", dt.contiguous(5, dt.CHAR)),
        ("U3", dt.contiguous(3, dt.WCHAR)),
        (">f8", dt.contiguous(8, dt.BYTE)),
        (("f4", (2, 3)), dt.contiguous(6, dt.FLOAT)),
    ],
)
def test_scalars(dtype, datatype):
    assert dt.from_numpy(dtype) == datatype


@pytest.mark.parametrize(
    ("dtype", "segments"),
    [
        (np.dtype("i1,f8,i2", align=True), [(0, 1), (8, 10)]),
        (np.dtype("i1,f8,i2"), [(0, 11)]),
        (
            np.dtype({"names": ["b", "a"], "formats": ["i4", "i2"], "offsets": [8, 2]}),
            [(8, 4), (2, 2)],
        ),
        (np.dtype([("r", np.dtype("i2,i1", align=True), 2)]), [(0, 3), (4, 3)]),
        (np.dtype({"names": [], "formats": [], "itemsize": 4}), []),
    ],
)
def test_records_leave_their_padding(dtype, segments):
    datatype = dt.from_numpy(dtype)
    assert list(datatype.segments()) == segments
    assert (datatype.lb, datatype.extent) == (0, dtype.itemsize)


@pytest.mark.parametrize("dtype", [object, "i4,O", np.dtypes.StringDType(), None])
def test_refused(dtype):
    with pytest.raises(TypeError):
        dt.from_numpy(dtype)
