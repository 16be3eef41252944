"""Makes a CUDA device current whatever context its caller is in."""

from libc.stdint cimport uintptr_t

from ..gpu.launcher cimport Caller, Grid, Launcher

from cuda.bindings.driver import cuCtxSynchronize, cuDevicePrimaryCtxRetain
from cupy.cuda import driver, runtime

from .errors import address_of, checked

cdef object current_context = driver.ctxGetCurrent

ctypedef int (*LaunchKernel)(
    uintptr_t function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
    unsigned shared_bytes, uintptr_t stream, void **parameters, void **extra,
) noexcept nogil
ctypedef int (*GetContext)(uintptr_t *context) noexcept nogil
ctypedef int (*IsCapturing)(uintptr_t stream, int *status) noexcept nogil


cdef class InContext(Launcher):
    # Once it has been entered: the primary context, and some functions of the driver.
    cdef uintptr_t context
    cdef LaunchKernel launch_kernel
    cdef GetContext get_context
    cdef IsCapturing is_capturing

    def __cinit__(self):
        self.copies_when_late = 256  # see LATE_US

    cpdef Caller enter(self) except *:
        """To set the device back would make a context there, or replace one."""
        cdef Caller caller = Caller(current_context(), False)
        if not self.context:
            self.launch_kernel = <LaunchKernel><uintptr_t>address_of("cuLaunchKernel")
            self.get_context = <GetContext><uintptr_t>address_of("cuCtxGetCurrent")
            self.is_capturing = <IsCapturing><uintptr_t>address_of("cuStreamIsCapturing")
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

    cdef int submit(self, const Grid *grid, void **parameters, uintptr_t stream) noexcept nogil:
        return self.launch_kernel(
            grid.function, grid.blocks, grid.slabs, 1, grid.threads, 1, 1, 0, stream, parameters,
            NULL,
        )

    cdef bint is_ready(self, uintptr_t stream) noexcept nogil:
        cdef uintptr_t current = 0
        cdef int status = 0
        if self.get_context(&current) or current != self.context:
            return False
        return not (stream and (self.is_capturing(stream, &status) or status))
