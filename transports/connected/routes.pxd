from ..core.argument cimport Argument, Options
from .payload cimport Arrival, Departure, Fields, Route
from .peers cimport Peers


cdef Route route_of(Argument argument, Options options, Peers peers, peer, bint blocks) except *
cdef Departure departure(Argument argument, Options options, Peers peers, peer, bint blocks)
cdef Arrival arrival(Fields *fields, Peers peers, Argument argument)
