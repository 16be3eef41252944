from ..core.argument cimport Argument
from .arena cimport Arena
from .payload cimport Arrival, Departure, Fields


cdef Departure departure(Argument argument, Arena arena, Arena reader)
cdef Arrival arrival(Fields *fields, Arena arena, Argument argument)
