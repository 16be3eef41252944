from ..core.argument cimport Argument, Options
from .payload cimport Arrival, Departure, Fields, Route
from .peers cimport Peers


cdef Route route_of(Argument argument, Options options, Peers peers, peer) except *
cdef Departure departure(Argument argument, Options options, Peers peers, peer)
cdef Arrival arrival(Fields *fields, Peers peers, Argument argument)
