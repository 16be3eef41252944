"""The order in which an array's elements travel."""

import pickle

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from tests.support.places import get, put
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, SIZE, combined, everywhere

VALUES = np.arange(24.0).reshape(2, 3, 4)
PERMUTED = {
    "fortran": lambda a: a.T,
    "fortran-view": lambda a: a[:, 1:, ::2].T,
    "swapped": lambda a: a.transpose((1, 0, 2)),
    "reversed": lambda a: a[::-1, :, ::-1].transpose((2, 0, 1)),
}
IN_C_ORDER = {
    "whole": lambda a: a,
    "steps": lambda a: a[::-1, ::2, 1:],
    "one-column": lambda a: a[:1, :, 1].T,
}
FORMS = {"bare": lambda a: a, "typed": lambda a: [a, MPI.DOUBLE], "counted": lambda a: [a, a.size]}


@everywhere
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("order", [None, "C", "f", "K"])
def test_an_array_travels_as_numpy_ravels_it(make, plain, place, form, order):
    comm = make(plain, order=order)
    for view in (IN_C_ORDER | (PERMUTED if order else {})).values():
        wanted = view(VALUES).ravel(order or "C")
        flat, target = np.zeros(len(wanted)), put(np.zeros_like(VALUES), place)
        combined(comm, form(view(put(VALUES, place))), flat)
        assert np.array_equal(flat, wanted)
        combined(comm, flat, form(view(target)))
        assert np.array_equal(view(get(target)), view(VALUES))


@everywhere
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("view", PERMUTED.values(), ids=PERMUTED)
def test_permuted_axes_need_an_order_in_every_method(comm, place, form, view):
    message = form(view(put(VALUES, place)))
    for call in (
        lambda: comm.Send(message, NEXT),
        lambda: comm.Irecv(message),
        lambda: comm.Send_init(message, NEXT),
        lambda: comm.Sendrecv_replace(message, NEXT),
        lambda: comm.Ibcast(message),
        lambda: comm.Allreduce(MPI.IN_PLACE, message),
        lambda: comm.Allgatherv(MPI.IN_PLACE, message),
    ):
        with pytest.raises(ValueError, match=r'order: "C" or "F".*"K"'):
            call()
    comm.Barrier()
    assert not comm.Iprobe()


@everywhere
def test_a_derived_type_and_a_w_form_only_describe_memory(comm, place):
    fortran, flat = put(VALUES, place).T, np.zeros(2 * SIZE)
    pair = MPI.DOUBLE.Create_vector(2, 1, 5).Commit()
    combined(comm, [fortran, 1, pair], flat[:2])
    assert flat[:2].tolist() == [0, 5]
    doubles = [MPI.DOUBLE] * SIZE
    comm.Alltoallw(
        [fortran, [2] * SIZE, [8] * SIZE, doubles],
        [flat, [2] * SIZE, range(0, 16 * SIZE, 16), doubles],
    )
    assert flat.tolist() == [1, 2] * SIZE


def test_a_region_settles_it_for_one_message(make, plain):
    flat = np.zeros(24)
    for comm in make(plain), make(plain, order="F"):
        for order in None, "C", "F", "k":
            combined(comm, convertor.Region(VALUES.T, order=order), flat)
            assert np.array_equal(flat, VALUES.T.ravel(order or "C"))


def test_in_memory_order_all_that_mpi4py_takes_is_its_own(plain):
    comm, target = transports.wrap(plain, order="K"), np.zeros((4, 3, 2), order="F")
    requests = [comm.Irecv(target, PREVIOUS), comm.Isend(VALUES, NEXT)]
    assert all(isinstance(request, MPI.Request) for request in requests)
    MPI.Request.Waitall(requests)
    assert np.array_equal(target, VALUES.T)


@pytest.mark.parametrize("make", [transports.wrap, transports.connect])
def test_wrapping_again_keeps_the_options_that_are_not_given(make, plain):
    first, flat = make(plain, order="F", gpu_aware=True), np.zeros(24)
    for comm, order in (transports.wrap(first), "F"), (make(first, order="C"), "C"):
        combined(comm, VALUES, flat)
        assert np.array_equal(flat, VALUES.ravel(order)) and comm._options.gpu_aware
    assert isinstance(first, transports.Communicator)


STORED_BY_0_2 = (
    b"ctransports.communicator\n_wrapped\np0\n(ccopy_reg\n__newobj__\np1\n(cmpi4py.MPI\nIntracomm\n"
    b"p2\ncmpi4py.MPI\nCOMM_SELF\np3\ntp4\nRp5\nNVF\np6\ntp7\nRp8\n."
)


@pytest.mark.parametrize("stored", [None, STORED_BY_0_2], ids=["new", "0.2"])
def test_a_pickle_keeps_the_order(stored):
    comm = pickle.loads(stored or pickle.dumps(transports.wrap(MPI.COMM_SELF, order="F")))
    comm.Sendrecv(VALUES, 0, recvbuf=(flat := np.zeros(24)))
    assert np.array_equal(flat, VALUES.ravel("F"))
