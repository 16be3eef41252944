"""Makes a CUDA device current whatever context its caller is in."""

from libc.stdint cimport uintptr_t

from ..gpu.launcher cimport Caller, Launcher

from cuda.bindings.driver import cuCtxSynchronize, cuDevicePrimaryCtxRetain
from cupy.cuda import driver, runtime

from .errors import checked

cdef object current_context = driver.ctxGetCurrent


cdef class InContext(Launcher):
    cdef uintptr_t context  # the primary one, once it has been needed

    def __cinit__(self):
        self.copies_when_late = 256  # see LATE_US

    cpdef Caller enter(self) except *:
        """To set the device back would make a context there, or replace one."""
        cdef Caller caller = Caller(current_context(), False)
        if not self.context:
            self.context = int(checked(*cuDevicePrimaryCtxRetain(self.index))[0])
        if caller.context != self.context:
            if runtime.getDevice() == self.index:
                caller.foreign = caller.context != 0
                caller.context = caller.context or self.context  # as CUDA gives it to a new thread
            if caller.foreign:  # no stream of ours is ordered against its work
                checked(*cuCtxSynchronize())
            driver.ctxSetCurrent(self.context)
        return caller

    cpdef leave(self, Caller caller):
        if caller.context != self.context:
            driver.ctxSetCurrent(caller.context)
