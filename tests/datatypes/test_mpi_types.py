import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

import datatypes as dt
from tests.support.places import noise
from tests.support.strategies import small_descriptions
from tests.support.typemap import CASES, build, build_mpi, offsets_of

pytestmark = pytest.mark.mpi

VENDOR = MPI.get_vendor()[0].lower().replace(" ", "")
NAMES = [name for name in dt.__all__ if isinstance(getattr(dt, name), dt.Datatype)]


def assert_mpi_packs(segments, mpi_type, count):
    offsets = np.array(offsets_of(segments), int)
    origin = -offsets.min(initial=0)
    buffer, packed = noise(origin + offsets.max(initial=0) + 64), np.zeros(len(offsets), "u1")
    if len(offsets):
        # mpi4py takes the count from the buffer's length, so wrap all the items into one.
        items = mpi_type.Create_contiguous(count)
        one = items.Create_resized(0, 1).Commit()
        one.Pack(buffer[origin : origin + 1], packed, 0, MPI.COMM_SELF)
        one.Free(), items.Free()
    assert packed.tobytes() == buffer[origin + offsets].tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_predefined(name):
    ours, theirs = getattr(dt, name), dt.to_mpi(getattr(dt, name))
    assert (theirs.size, theirs.extent, theirs.true_extent) == (
        ours.size,
        ours.extent,
        ours.true_extent,
    )
    if getattr(MPI, name) and getattr(MPI, name).handle:
        assert theirs == getattr(MPI, name)
        assert dt.from_mpi(theirs) is ours
    theirs.free()


def test_every_predefined_type_of_mpi4py_converts():
    for name, theirs in vars(MPI).items():
        if isinstance(theirs, MPI.Datatype) and theirs and theirs.handle and theirs.size:
            if name in ("COMPLEX4", "INTEGER16", "LOGICAL16"):
                continue  # C has no such types
            ours = dt.from_mpi(theirs)
            assert (ours.size, ours.extent) == (theirs.size, theirs.extent), name
    assert dt.from_mpi(MPI.DOUBLE_COMPLEX) is dt.C_DOUBLE_COMPLEX


@pytest.mark.parametrize(
    "case", [case for case in CASES if VENDOR in case["agree"]], ids=lambda case: case["name"]
)
def test_from_mpi_on_the_cases_that_this_library_gets_right(case):
    theirs = build_mpi(case["type"])
    ours = dt.from_mpi(theirs)
    assert (ours.size, ours.lb, ours.extent) == (case["size"], case["lb"], case["extent"])
    assert [list(run) for run in ours.segments(case["count"])] == case["segments"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_to_mpi_keeps_bounds_and_segments_on_any_library(case):
    theirs = dt.to_mpi(build(case["type"]))
    assert (theirs.size, theirs.lb, theirs.extent) == (case["size"], case["lb"], case["extent"])
    assert [list(run) for run in dt.from_mpi(theirs).segments(case["count"])] == case["segments"]
    # MPI_Pack is an oracle only there; and of a long double it may copy just 10 bytes.
    if VENDOR in case["agree"] and "LONG_DOUBLE" not in str(case["type"]):
        assert_mpi_packs(case["segments"], theirs, case["count"])
    theirs.free()


@settings(max_examples=500)
@given(small_descriptions(tame=True), st.integers(1, 3))
def test_random_type_matches_mpi_pack(description, count):
    theirs = build_mpi(description)
    for ours in build(description), dt.from_mpi(theirs):
        assert (ours.size, ours.lb, ours.extent) == (theirs.size, theirs.lb, theirs.extent)
        assert_mpi_packs(ours.segments(count), theirs, count)
    if not theirs.is_predefined:
        theirs.Free()


def test_from_mpi_keeps_the_bounds_that_the_library_reports():
    inner = MPI.INT.Create_hvector(2, 1, 5)  # 12 by the standard, 9 in MPICH
    ours = dt.from_mpi(inner.Create_vector(2, 1, 2))
    assert [at for at, _ in ours.segments()] == [0, 5, 2 * inner.extent, 2 * inner.extent + 5]


def test_a_reused_handle_is_a_new_type():
    for stride in range(2, 20):
        theirs = MPI.INT.Create_vector(2, 1, stride)
        assert dt.from_mpi(theirs) is dt.from_mpi(theirs)
        assert dt.from_mpi(theirs) == dt.vector(2, 1, stride, dt.INT)
        theirs.Free()
    with pytest.raises(ValueError, match="freed"):
        dt.from_mpi(theirs)
    with pytest.raises(TypeError, match="mpi4py datatype"):
        dt.from_mpi(dt.INT)
