from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer
from .arrays cimport Axes, View
from .region cimport Region


cdef Region chosen_from(
    Pointer origin, dtype, View entry, View others, tuple outer, tuple steps, chosen,
    int64_t offset, int64_t length, int64_t stride,
)
cdef void leave_out(const Axes *axes, int start, int stop, Axes *rest) noexcept
