from ..moves.move cimport Module, Move


cpdef list allowed_modules(memcpy)
cpdef Module select(Move move, list allowed=*)
cpdef start(Move move, list allowed)
cdef list start_all(list moves, list allowed)
cpdef bint aliased(Move move) noexcept
