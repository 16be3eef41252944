"""What an index gives of a mirror, and that no write through one is lost."""

import numpy as np
import pytest

import convertor
from convertor import Mirror
from tests.convertor.mirror.test_mirror import fetched, on_devices, zeros
from tests.support.places import (
    needs_opencl,
    put,
)


@on_devices
@pytest.mark.parametrize(
    "statement",
    [
        "m[2] += 1",
        "m[2:4][0] = 1",
        "m[2][3] += 1",
        "m[2].fill(1)",
        "for row in m: row += 1",
        "np.asarray(m)[2] = 1",
        "records[1]['f0'] = 1",
        "records['f0'][1] = 1",
    ],
)
def test_a_write_that_would_be_lost_raises(place, statement):
    names = {"m": zeros(place, (8, 8)), "records": zeros(place, 4, dtype="i4,i4"), "np": np}
    with pytest.raises(ValueError, match="read-only"):
        exec(statement, names)


@on_devices
def test_what_is_a_copy_in_numpy_too_can_be_written(place):
    mirror = zeros(place, (3, 2))
    mirror[0, 0] += 1
    mirror[[0, 2]] += 1
    np.array(mirror)[:] = 9
    assert mirror[...].tolist() == [[2, 1], [0, 0], [1, 1]]


@on_devices
def test_an_index_of_any_integer_type_and_names_in_any_case(place):
    values = np.arange(20_000.0).reshape(20, 1000)
    mirror = Mirror(put(values, place), "Rolling")
    mirror.prefetch(to="Device")
    for where in np.uint16(9), np.s_[np.uint8(9) : np.uint8(12), np.int8(-3)]:
        with mirror.device("R", where) as part:
            assert np.array_equal(fetched(part, values[where]), values[where])


@needs_opencl
def test_a_part_of_a_raw_buffer():
    mirror = Mirror(put(np.zeros(64, "u1"), "opencl").data)
    mirror[9:12] = 7
    with mirror.device("r", np.s_[8:13]) as part:
        assert convertor.pack(part).get().tolist() == [0, 7, 7, 7, 0]
