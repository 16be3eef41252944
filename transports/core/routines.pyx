"""MPI's C functions for messages that have been checked, which mpi4py would read all over again.

All their arguments are integers or addresses, each of which the ABIs of Linux pass as one word.
A function ignores the words that follow its own. So one type of pointer serves them all.
"""

cimport cython
cimport numpy as cnp
from libc.limits cimport INT_MAX

from convertor.messages.parsing cimport buffer_of, item_at, length

from ..node.library cimport Status, function
from .handles cimport comm_handle, new_request, status_in, type_handle
from .traits cimport Traits, traits_of

from mpi4py import MPI

cnp.import_array()

cdef object MpiRequest = MPI.Request, MpiType = MPI.Datatype, PROC_NULL = MPI.PROC_NULL
cdef list types = [None] * <int>cnp.NPY_NTYPES_LEGACY  # by NumPy's number for a dtype


@cython.final
cdef class Routine:
    """A method of a communicator's, and the C function behind it.

    A call goes to the method if its message is not one that `read_items` knows.
    """

    def __init__(self, theirs):
        self.theirs = theirs
        name = theirs.__name__
        if any([theirs is vars(kind).get(name) for kind in (MPI.Comm, MPI.Intracomm, MPI.Topocomm)]):
            self.function = <Function>function(name)

    cdef run(self, Words *words):
        cdef Handle *w = words.each
        cdef int code
        with nogil:
            code = self.function(
                w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11]
            )
        if code:
            raise MPI.Exception(code)

    cdef start(self, Words *words, kind, kept):
        """`run` for a nonblocking function. Its request is of a class, and keeps a new object."""
        cdef Handle request = 0
        add_word(words, <Handle>&request)
        self.run(words)
        return new_request(kind, request, kept)

    cdef bint encode(self, Words *words, comm, message, peer, tag, Items *items) except -1:
        """Add the words that all sends and receives begin with, if the function can be called."""
        if self.function == NULL or not add_envelope(words, message, self is IRECV, peer, tag, items):
            return False
        add_word(words, comm_handle(comm))
        return True

    cdef send(self, comm, message, dest, tag):
        """A blocking send."""
        cdef Words words
        cdef Items items
        words.count = 0
        if not self.encode(&words, comm, message, dest, tag, &items):
            return self.theirs(comm, message, dest, tag)
        self.run(&words)

    cdef post(self, kind, comm, message, peer, tag):
        """Start a send or a receive, and return its request as one of a class."""
        cdef Words words
        cdef Items items
        words.count = 0
        if self.encode(&words, comm, message, peer, tag, &items):
            return self.start(&words, kind, (<object>items.buffer,))
        request = self.theirs(comm, message, peer, tag)
        return request if kind is MpiRequest else kind(request)


SEND_ROUTINE, ISEND, IRECV = Routine(MPI.Comm.Send), Routine(MPI.Comm.Isend), Routine(MPI.Comm.Irecv)
cdef Routine RECV = Routine(MPI.Comm.Recv), SENDRECV = Routine(MPI.Comm.Sendrecv)


cdef recv(comm, message, source, tag, status):
    """mpi4py's `Recv`."""
    cdef Words words
    cdef Items items
    words.count = 0
    if not add_envelope(&words, message, True, source, tag, &items):
        return RECV.theirs(comm, message, source, tag, status)
    receive(RECV, &words, comm, status)


cdef sendrecv(comm, sendbuf, dest, sendtag, recvbuf, source, recvtag, status):
    """mpi4py's `Sendrecv`."""
    cdef Words words
    cdef Items items
    words.count = 0
    if not (
        add_envelope(&words, sendbuf, False, dest, sendtag, &items)
        and add_envelope(&words, recvbuf, True, source, recvtag, &items)
    ):
        return SENDRECV.theirs(comm, sendbuf, dest, sendtag, recvbuf, source, recvtag, status)
    receive(SENDRECV, &words, comm, status)


cdef inline receive(Routine routine, Words *words, comm, status):
    cdef Status ignored
    add_word(words, comm_handle(comm))
    add_word(words, <Handle>(&ignored if status is None else status_in(status)))
    routine.run(words)


cdef bint add_envelope(Words *words, message, bint writes, peer, tag, Items *items) except -1:
    """Add a message, its peer and its tag, unless mpi4py is to read them."""
    if peer == PROC_NULL or not read_items(message, writes, 1, items):
        return False
    add_items(words, items)
    add_word(words, <int>peer)
    add_word(words, <int>tag)
    return True


cdef bint read_items(message, bint writes, Py_ssize_t blocks, Items *items) except -1:
    """Read one of some equal blocks of a message, as mpi4py would, and say whether that was done.

    It is done for an argument's `spec`, for an array of numbers alone or with a count and a type,
    and for a shield over either.
    """
    cdef Py_ssize_t size = length(message)
    buffer = buffer_of(message)
    cdef int64_t nbytes, count
    if isinstance(buffer, Argument):
        items.address, nbytes = (<Argument>buffer).buffer.address, (<Argument>buffer).nbytes
    elif size in (-1, 2, 3) and is_plain(buffer, writes):
        items.address, nbytes = <Handle>cnp.PyArray_DATA(buffer), cnp.PyArray_NBYTES(buffer)
    else:
        return False
    datatype = item_at(message, -1) if size > 0 else type_for(<cnp.ndarray>buffer)
    if not isinstance(datatype, MpiType):
        return False
    items.buffer, items.datatype = <PyObject *>buffer, type_handle(datatype)
    if size > 2:
        if type(given := item_at(message, 1)) is not int or not 0 <= given <= INT_MAX:
            return False
        items.count = given
        return True
    cdef int64_t stride = blocks * extent_of(buffer, datatype, size > 0)
    if stride <= 0 or nbytes % stride or nbytes // stride > INT_MAX:
        return False
    items.count = nbytes // stride
    return True


cdef inline int64_t extent_of(buffer, datatype, bint is_named) except? -1:
    if not is_named:
        return cnp.PyArray_ITEMSIZE(buffer)
    if isinstance(buffer, Argument) and datatype is (<Argument>buffer).unit.datatype:
        return (<Argument>buffer).unit.size
    cdef Traits traits = traits_of(datatype)
    return 0 if traits is None else traits.extent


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
