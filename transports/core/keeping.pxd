cpdef keeping(request)
cdef set_handle(request, source)
