from convertor.messages.parsing cimport Span

from .argument cimport Argument, Options
from .forms cimport Form


cdef bint buffers_meet(sendbuf, Argument send, recvbuf, Argument recv) except -1
cdef bint derived_types(sendbuf, Argument send, recvbuf, Argument recv) except -1
cdef bint types_meet(
    sendbuf, Argument send, recvbuf, Argument recv, Form send_form=*, Form recv_form=*,
    Py_ssize_t dests=*, Py_ssize_t sources=*,
) except -1
cdef bint overwrites(Options options, sendbuf, Argument send, recvbuf, Argument recv) except -1
cdef bint bytes_meet(Argument send, Argument recv) except -1
cdef Span span(message, Argument argument) except *
cdef bint is_derived(message) except -1
