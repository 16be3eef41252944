"""A plan as a request: it checks the arrays, runs the table, and turns answers into exceptions."""

from cpython.ref cimport Py_DECREF, Py_INCREF

from convertor.moves.instructions cimport NOT_YET

from ..core.transfer cimport ACTIVE, ARRIVED, INACTIVE
from ..node.pending cimport sweep
from ..node.waiting cimport claim
from .table cimport BUSY, CURRENT_STREAM

import zlib

from mpi4py import MPI

from .errors import PlanError

cdef object EMPTY_STATUS = MPI.Status()  # which is only ever copied

named = {}  # the plans whose `_name` has been asked for


cdef class Exchange(Transfer):
    """The state behind a `Plan`."""

    cpdef _prepare(self, Table table):
        self._table = table
        self.persistent = True
        self.starts_itself = True
        self.status = EMPTY_STATUS

    @property
    def _name(self):
        """One that stands for it for good, in a compiled graph that can keep no Python object.

        Such graphs are cached on disk. So it repeats in another run, if the shapes do.
        """
        if self.name is None:
            own, *numbers = self._applied()
            digest = zlib.crc32(repr((own.shapes, own.dtypes, numbers)).encode())
            self.name = f"plan {len(named)}, {digest:08x}"
            named[self.name] = self
        return self.name

    def Start(self, *arrays):
        """Start a step, on the plan's own arrays or on as many others."""
        self.start_on(arrays, False)

    def __call__(self, *arrays):
        """`Start`, and then `Wait`. Where its peers do the same, large pieces need no memory."""
        cdef Table table = self._table
        self.start_on(arrays, True)
        self.is_blocking = True
        try:
            self.complete(None, True, False)
        finally:
            self.is_blocking = False
            leave(table)

    def Cancel(self):
        """Give the plan up for good. Nothing waits for its peers any more, not even a stream."""
        cdef Table table = self._table
        if table is not None and table.cancel(PlanError("the plan has been cancelled")):
            self.end()

    def Free(self):
        """Give back all that it holds. A step that has begun completes during later calls."""
        if self._table is not None and self._caller is not None and not self.is_freed:
            self._table.wait_for_dispatched()  # which the program has called before this
        self.is_freed = True
        if self._table is not None and not claim(&self.is_called):
            return  # compiled code is running it in another thread, and frees it afterwards
        Transfer.Free(self)
        sweep()

    cdef start(self):
        self.start_on((), False)

    cdef start_on(self, tuple arrays, bint blocking):
        cdef Table table = self._table
        cdef int answer
        if table is None:
            raise PlanError("the plan has been freed")
        table.wait_for_dispatched()
        if table.failure is not None:
            raise table.failure
        cdef bint is_new = self.state == INACTIVE
        if table.is_active == is_new:  # it is a compiled caller's step, or only `Wait` is missing
            raise table.take_error(BUSY)
        if is_new:
            table.bind(arrays)
            self.state = ACTIVE
            self.hold_table(True)
        if table.listing.is_long:
            with nogil:
                answer = table.start(table.arrays.addresses, CURRENT_STREAM, blocking)
        else:
            answer = table.start(table.arrays.addresses, CURRENT_STREAM, blocking)
        self.is_captured = table.step.captured
        if answer < 0:
            error = table.take_error(answer)
            if blocking and answer != BUSY:
                leave(table)
            if not table.is_active and (is_new or table.failure is not None):
                self.end()
            raise error

    cdef bint is_complete(self, bint waits) except -1:
        cdef Table table = self._table
        cdef int answer
        if self.state != ACTIVE or self.error is not None:
            return True
        try:
            if not self.is_blocking:  # or else the program has had no chance to touch the arrays
                table.arrays.check(False)
            if table.listing.is_long and table.is_active:
                with nogil:
                    answer = table.test(waits)
            else:
                answer = table.test(waits)
            if answer == NOT_YET:
                return False
            if answer < 0:
                raise table.take_error(answer)
            if not self.is_blocking:
                table.arrays.check(True)  # autograd may have saved a tensor since `Start`
        except MPI.Exception as error:
            self.error = error
        except BufferError as error:
            if self.persistent:
                raise
            table.cancel(PlanError(str(error)))  # nobody could mend it
            self.error = table.failure
        else:
            self.state = ARRIVED
        return True

    cdef void hold_table(self, bint holds) noexcept:
        """Hide it from the collector during a step, which goes on if the plan is dropped.

        In a cycle with the plan, its requests and links would be finalised along with that.
        """
        if holds != self.holds_table:
            self.holds_table = holds
            if holds:
                Py_INCREF(self._table)
            else:
                Py_DECREF(self._table)

    cdef end(self):
        cdef Table table = self._table
        cdef Entry entry
        Transfer.end(self)
        if table is not None:
            table.unbind()
            self.hold_table(False)
        if self.holds_operands:
            self.holds_operands = False
            self._caller.end_step()
        if not self.persistent:
            entry, self.entry = self.entry, None
            self._table = self._given = self._asker = self._application = self._adjoint = None
            is_kept = table is not None and entry is not None and entry.keep(table)
            if table is not None and self.is_freed and not is_kept:
                table.channel.free()

    cdef Transfer detach(self):
        cdef Exchange other = Exchange.__new__(Exchange)
        other._table, self._table = self._table, None
        other.holds_table, self.holds_table = self.holds_table, False
        other.holds_operands, self.holds_operands = self.holds_operands, False
        other._caller = self._caller
        other.is_freed = self.is_freed
        other.state = self.state
        other.error = self.error
        return other

    cdef bint delivers(self) noexcept:
        return True


cdef inline leave(Table table):
    if table.step.blocking:
        with nogil:
            table.leave()
