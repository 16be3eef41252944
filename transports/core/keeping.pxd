from .routines cimport Routine


cpdef keeping(request)
cdef kept_request(Routine routine, comm, message, peer, tag)
