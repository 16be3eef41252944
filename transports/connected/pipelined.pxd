from ..core.argument cimport Argument
from .payload cimport Arrival, Departure, Fields
from .peers cimport Peers


cdef Departure departure(Argument argument, Peers peers, peer, bint is_whole)
cdef Arrival arrival(Fields *fields, Peers peers, Argument argument)
