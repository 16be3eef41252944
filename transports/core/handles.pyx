"""The handles within mpi4py's objects, and the requests that are posted with them.

mpi4py's C API gives the address of a handle. Its header would tie the build to one MPI.
"""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from ..node.library cimport Handle, Post, mpi

from mpi4py import MPI

cnp.import_array()

ctypedef void *(*Getter)(object) except NULL


cdef Getter getter(kind) except NULL:
    capsule = MPI.__pyx_capi__[f"PyMPI{kind}_Get"]
    return <Getter>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef Getter in_request = getter("Request"), in_comm = getter("Comm"), in_type = getter("Datatype")
cdef size_t HANDLE_BYTES = MPI._sizeof(MPI.Request)
# What a request keeps alive is its last field, as mpi4py's `MPI.pxd` declares it.
cdef Py_ssize_t KEPT_OFFSET = MPI.Request.__basicsize__ - sizeof(PyObject *)
cdef object MpiRequest = MPI.Request, isend = MPI.Comm.Isend, irecv = MPI.Comm.Irecv
cdef object MpiType = MPI.Datatype, PROC_NULL = MPI.PROC_NULL
cdef list types = [None] * <int>cnp.NPY_NTYPES_LEGACY  # by NumPy's number for a dtype
cdef tuple NO_ARGUMENTS = ()


cdef inline Handle read(void *handle) noexcept:
    return (<uint32_t *>handle)[0] if HANDLE_BYTES == 4 else (<Handle *>handle)[0]


cdef set_handle(request, source):
    """Give a request the handle of another, and leave it its buffer."""
    memcpy(in_request(request), in_request(source), HANDLE_BYTES)


cdef struct Bytes:  # a message as MPI takes it
    void *address
    int64_t count
    Handle datatype


cdef immediate(theirs, kind, comm, message, peer, tag):
    """`kind(theirs(comm, message, peer, tag))`, for a method that starts a send or a receive.

    The message has been checked, and mpi4py would take as long again to read it. So an `Argument`
    or an array goes to MPI directly, and the request is made as mpi4py would make it.
    """
    cdef Post post = mpi.Isend if theirs is isend else mpi.Irecv if theirs is irecv else NULL
    cdef Bytes given = Bytes(NULL, -1, 0)
    if post != NULL and peer != PROC_NULL:
        read_message(message, post == mpi.Irecv, &given)
    if not 0 <= given.count <= INT_MAX:
        request = theirs(comm, message, peer, tag)
        return request if kind is MpiRequest else kind(request)
    cdef int its_peer = peer, its_tag = tag, code
    cdef Handle handle = read(in_comm(comm))
    holder = (message,)  # which only the request and its copies refer to
    request = (<PyTypeObject *>MpiRequest).tp_new(kind, <PyObject *>NO_ARGUMENTS, NULL)
    cdef void *posted = in_request(request)
    with nogil:
        code = post(given.address, given.count, given.datatype, its_peer, its_tag, handle, posted)
    if code:
        set_handle(request, MpiRequest())
        raise MPI.Exception(code)
    cdef PyObject **kept = <PyObject **>(<char *><PyObject *>request + KEPT_OFFSET)
    Py_XDECREF(kept[0])
    Py_INCREF(holder)
    kept[0] = <PyObject *>holder
    return request


cdef read_message(message, bint writes, Bytes *given):
    """Read an array, an argument's `spec`, or a shield over either. Leave any other to mpi4py."""
    cdef tuple items = message if type(message) is tuple and message else (message,)
    buffer, count, datatype = items[0], items[1] if len(items) > 2 else None, items[-1]
    cdef int64_t inferred = 0
    cdef bint is_counted = len(items) == 3 and type(count) is int
    if isinstance(buffer, Argument):
        given.address = <void *>(<Argument>buffer).buffer.address
        if count is None:
            inferred = (<Argument>buffer).nbytes // (<Argument>buffer).unit.size
    elif is_plain(buffer, writes) and (buffer is message or is_counted):
        given.address = cnp.PyArray_DATA(buffer)
        inferred = cnp.PyArray_SIZE(buffer)
        if buffer is message:
            datatype = type_for(<cnp.ndarray>buffer)
    else:
        return
    if isinstance(datatype, MpiType):
        given.datatype = read(in_type(datatype))
        given.count = inferred if count is None else count


cdef inline bint is_plain(array, bint writes) noexcept:
    if not (cnp.PyArray_CheckExact(array) and cnp.PyArray_ISONESEGMENT(array)):
        return False
    if not cnp.PyArray_ISNUMBER(array) or cnp.PyDataType_HASFIELDS((<cnp.ndarray>array).descr):
        return False
    return cnp.PyArray_ISBEHAVED(array) if writes else cnp.PyArray_ISBEHAVED_RO(array)


cdef inline type_for(cnp.ndarray array):
    """The type that mpi4py takes for an array of numbers, which this MPI is known to have."""
    cdef int number = cnp.PyArray_TYPE(array)
    if types[number] is None:
        types[number] = MpiType.fromcode(array.dtype.char)
    return types[number]
