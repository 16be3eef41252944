cpdef keeping(request)
cdef kept_request(theirs, comm, message, peer, tag)
