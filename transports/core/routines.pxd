cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from ..node.library cimport Handle
from .argument cimport Argument

cdef enum:
    MOST_WORDS = 12  # of `MPI_Sendrecv`

ctypedef int (*Function)(
    Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle
) noexcept nogil


cdef struct Words:  # the arguments of a C function
    Handle each[MOST_WORDS]
    int count


cdef struct Items:  # a message as MPI takes it
    Handle address, datatype
    int count
    PyObject *buffer  # which holds the address


cdef inline void add_word(Words *words, Handle word) noexcept:
    words.each[words.count] = word
    words.count += 1


cdef inline void add_items(Words *words, const Items *items) noexcept:
    add_word(words, items.address)
    add_word(words, items.count)
    add_word(words, items.datatype)


@cython.final
cdef class Routine:
    cdef object theirs
    cdef Function function  # or NULL, if `theirs` is no method of mpi4py's own

    cdef run(self, Words *words)
    cdef start(self, Words *words, kind, kept)
    cdef bint encode(self, Words *words, comm, message, peer, tag, Items *items) except -1
    cdef send(self, comm, message, dest, tag)
    cdef post(self, kind, comm, message, peer, tag)


cdef Routine SEND_ROUTINE, ISEND, IRECV

cdef bint read_items(message, bint writes, Py_ssize_t blocks, Items *items) except -1
cdef recv(comm, message, source, tag, status)
cdef sendrecv(comm, sendbuf, dest, sendtag, recvbuf, source, recvtag, status)
