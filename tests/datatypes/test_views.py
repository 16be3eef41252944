import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from mpi4py import MPI

import convertor
import datatypes as dt
from tests.support.places import needs_gpu, noise, put

pytestmark = pytest.mark.mpi

DTYPES = ["u1", "f8", ">i2", "c8", "i1,f8", "c8,f4"]


@given(st.data(), array_shapes(max_dims=4), st.sampled_from(DTYPES), st.sampled_from("CF"))
def test_the_type_selects_the_view(data, shape, dtype, order):
    base = noise(shape, dtype).copy(order)
    index = data.draw(basic_indices(shape, allow_ellipsis=False))
    view = base[(*np.index_exp[index], ...)]
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    view = view["f0"] if view.dtype.names and data.draw(st.booleans()) else view
    datatype = dt.from_view(view, base)
    assert (datatype.lb, datatype.extent) == (0, base.nbytes)
    assert convertor.pack([base, 1, datatype]).tobytes() == view.tobytes()

    theirs, got = dt.to_mpi(datatype), bytearray(view.nbytes)
    MPI.COMM_SELF.Sendrecv([base, 1, theirs], 0, recvbuf=got)
    theirs.free()
    assert got == view.tobytes()


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize(
    "make", [lambda n: dt.vector(n, 1, -1, "i1"), lambda n: dt.hvector(n, 1, 12, "c8")]
)
def test_mpi_moves_the_bytes_of_strides_that_open_mpi_misreads(make, count):
    memory, datatype = noise(128), dt.hindexed_block(1, [16], make(count))
    theirs, got = dt.to_mpi(datatype), bytearray(datatype.size)
    theirs.Pack(memory[: datatype.extent], got, 0, MPI.COMM_SELF)
    theirs.free()
    assert got == convertor.pack([memory, 1, datatype]).tobytes()


class OnDevice:
    def __init__(self, array):
        self.__cuda_array_interface__ = array.__array_interface__


@pytest.mark.parametrize("lay", [OnDevice, memoryview])
def test_arrays_of_other_libraries(lay):
    base = np.zeros((4, 5), "f4")
    for view in base[1:, ::2], base[2:]:
        assert dt.from_view(lay(view), lay(base)) == dt.from_view(view, base)


@needs_gpu
def test_cupy_arrays():
    base = np.zeros((4, 5), "f4")
    theirs = put(base, "device")
    assert dt.from_view(theirs[1:, ::2], theirs) == dt.from_view(base[1:, ::2], base)


def test_bad_arrays_are_refused():
    memory = np.zeros(12)
    for view in memory[:5], memory[6:10], memory[[4, 5]]:
        with pytest.raises(ValueError, match="outside base"):
            dt.from_view(view, memory[4:8])
    with pytest.raises(BufferError, match="contiguous"):
        dt.from_view(memory[:1], memory[::2])
    with pytest.raises(TypeError, match="must be an array"):
        dt.from_view([0.0], memory)
