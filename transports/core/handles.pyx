"""The handles within mpi4py's objects, and MPI's calls that need no more than those.

mpi4py's C API gives the address of a handle. Its header would tie the build to one MPI.
"""

from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uint32_t

from ..node.library cimport mpi

from mpi4py import MPI

ctypedef void *(*Getter)(object) except NULL


cdef Getter getter(kind) except NULL:
    capsule = MPI.__pyx_capi__[f"PyMPI{kind}_Get"]
    return <Getter>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef Getter in_request = getter("Request"), in_comm = getter("Comm"), in_type = getter("Datatype")
cdef Getter in_op = getter("Op"), in_status = getter("Status")
cdef size_t HANDLE_BYTES = MPI._sizeof(MPI.Request)
cdef Handle REQUEST_NULL = MPI.REQUEST_NULL.handle
# What a request keeps alive is its last field, as mpi4py's `MPI.pxd` declares it.
cdef Py_ssize_t KEPT_OFFSET = MPI.Request.__basicsize__ - sizeof(PyObject *)
cdef object MpiRequest = MPI.Request, MpiPrequest = MPI.Prequest, MpiStatus = MPI.Status
cdef object Intercomm = MPI.Intercomm
cdef tuple NO_ARGUMENTS = ()
# Intel MPI 2021.19 crashes in the test of a window's request, after a persistent collective. Its
# `Testany` does not, but leaves a persistent request to PROC_NULL active.
cdef bint needs_testany = MPI.get_vendor()[0] == "Intel MPI"


cdef inline Handle read(void *handle) noexcept:
    return (<uint32_t *>handle)[0] if HANDLE_BYTES == 4 else (<Handle *>handle)[0]


cdef inline void write(void *handle, Handle value) noexcept:
    if HANDLE_BYTES == 4:
        (<uint32_t *>handle)[0] = value
    else:
        (<Handle *>handle)[0] = value


cdef Handle comm_handle(comm) except? 0:
    return read(in_comm(comm))


cdef Handle type_handle(datatype) except? 0:
    return read(in_type(datatype))


cdef Handle op_handle(op) except? 0:
    return read(in_op(op))


cdef Status *status_in(status) except NULL:
    return <Status *>in_status(status)


cdef bint is_inter(comm) noexcept:
    return PyObject_TypeCheck(comm, <PyTypeObject *>Intercomm)


cdef int rank_in(comm) except -1:
    cdef int rank
    if code := mpi.Comm_rank(comm_handle(comm), &rank):
        raise MPI.Exception(code)
    return rank


cdef int ranks_in(comm) except -1:
    cdef int size
    if code := mpi.Comm_size(comm_handle(comm), &size):
        raise MPI.Exception(code)
    return size


cdef new_request(kind, Handle handle, kept):
    """A request of a class, as mpi4py makes one. It keeps an object alive until it is complete."""
    request = (<PyTypeObject *>MpiRequest).tp_new(kind, <PyObject *>NO_ARGUMENTS, NULL)
    write(in_request(request), handle)
    keep(request, kept)
    return request


cdef inline void keep(request, kept) noexcept:
    cdef PyObject **field = <PyObject **>(<char *><PyObject *>request + KEPT_OFFSET)
    cdef PyObject *earlier = field[0]
    Py_INCREF(kept)
    field[0] = <PyObject *>kept
    Py_XDECREF(earlier)


cdef set_handle(request, source):
    """Give a request the handle of another, and leave it its buffer."""
    write(in_request(request), read(in_request(source)))


cdef bint test(request, status) except -1:
    """mpi4py's `Test`."""
    cdef Status ignored
    cdef Status *result = &ignored if status is None else status_in(status)
    cdef void *handle = in_request(request)
    cdef bint by_testany = needs_testany and not isinstance(request, MpiPrequest)
    cdef int code, index, is_complete = False
    with nogil:
        if by_testany:
            code = mpi.Testany(1, handle, &index, &is_complete, result)
        else:
            code = mpi.Test(handle, &is_complete, result)
    conclude(request, handle, code)
    return is_complete != 0


cdef wait(request, status):
    """mpi4py's `Wait`."""
    cdef Status ignored
    cdef Status *result = &ignored if status is None else status_in(status)
    cdef void *handle = in_request(request)
    cdef int code
    with nogil:
        code = mpi.Wait(handle, result)
    conclude(request, handle, code)


cdef inline conclude(request, void *handle, int code):
    if code:
        raise MPI.Exception(code)
    if read(handle) == REQUEST_NULL:
        keep(request, None)


cdef new_status():
    return (<PyTypeObject *>MpiStatus).tp_new(MpiStatus, <PyObject *>NO_ARGUMENTS, NULL)


cdef int64_t bytes_in(status) except? -1:
    """The size of the message that a status tells of."""
    cdef int64_t nbytes
    if code := mpi.Get_elements_x(status_in(status), mpi.BYTE, &nbytes):
        raise MPI.Exception(code)
    return nbytes
