from ..core.argument cimport Argument
from .arena cimport Arena
from .payload cimport Arrival, Departure, Fields


cdef enum:  # an answer
    UNKNOWN
    YES
    NO

cdef int reaches(gpu, Arena own, Arena theirs) except -1
cdef bint has_asked(gpu, Arena theirs) except -1
cdef ask(Fields *fields, gpu, Arena theirs)
cdef answer(Fields *fields, peer, Arena theirs, gpu)
cdef Departure departure(Argument argument, Arena own, Arena theirs)
cdef Arrival arrival(Fields *fields, peer, Arena theirs)
