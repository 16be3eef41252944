from libc.stdint cimport uint32_t

from ..core.transfer cimport Transfer
from .remembered cimport Entry
from .table cimport Table


cdef class Exchange(Transfer):
    cdef readonly Table _table
    cdef readonly tuple _given  # the plan's own arrays, as the program has them
    cdef readonly object _asker  # of a pattern's plan: what it was asked of
    cdef Entry entry  # of such a plan, which may hold the table when the plan has ended
    cdef public object _application, _adjoint  # of `apply`, once that has needed them
    cdef public object _caller  # through which compiled code runs its steps, or None
    cdef str name
    cdef uint32_t is_called  # by compiled code now, or freed so that none may
    cdef bint holds_operands  # the caller does, for the active step
    cdef bint is_blocking  # the step has had no wait but its own call's
    cdef bint holds_table
    cdef bint is_freed  # and not just dropped, so its memory is to be given back

    cpdef _prepare(self, Table table)
    cdef start_on(self, tuple arrays, bint blocking)
    cdef void hold_table(self, bint holds) noexcept
