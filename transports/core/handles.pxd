from .argument cimport Argument


cdef set_handle(request, source)
cdef immediate(theirs, kind, comm, message, peer, tag)
