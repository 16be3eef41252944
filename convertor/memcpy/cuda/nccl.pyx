"""NCCL's sends and receives, through CuPy. It is compiled, so that no signal handler splits a group."""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uintptr_t

import ctypes
import os

from cupy.cuda import nccl

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    int pthread_create(pthread_t *, void *attributes, void *(*)(void *) noexcept nogil, void *)
    int pthread_detach(pthread_t)

cdef enum:
    INVALID_USAGE = 5  # of ncclResult_t


cdef struct Abort:
    int (*call)(void *comm) noexcept nogil  # ncclCommAbort
    void *comm
    bint is_running


def check_loaded():
    try:
        nccl.get_version()
    except (ImportError, AttributeError, RuntimeError) as error:
        raise ValueError(
            f'NCCL does not load ({error}): pip install "mpi-convertor[nccl12]" or [nccl13]'
        ) from error


def new_id():
    """What all ranks of a communicator are given. One that is not used leaks a thread."""
    return nccl.get_unique_id()


cdef void *run_abort(void *abort) noexcept nogil:
    (<Abort *>abort).call((<Abort *>abort).comm)
    (<Abort *>abort).is_running = False
    return NULL


@cython.final
cdef class Communicator:
    """Making one is collective, and so is `destroy`."""

    cdef readonly object gpu
    cdef readonly bint is_closed
    cdef object comm
    cdef Abort aborting

    def __init__(self, gpu, size, identity, rank):
        try:
            self.gpu, self.comm = gpu, gpu.as_current(nccl.NcclCommunicator, size, identity, rank)
        except nccl.NcclError as error:
            if error.status != INVALID_USAGE:
                raise
            raise ValueError(f"NCCL needs a GPU for each rank ({error})") from error
        Py_INCREF(self)  # CuPy's finaliser would destroy it, which waits for peers and graphs

    def group(self, list sends, list receives, uintptr_t stream):
        """Queue sends and receives, each as an address, a size and a peer."""
        nccl.groupStart()
        try:
            for address, nbytes, peer in sends:
                self.comm.send(address, nbytes, nccl.NCCL_UINT8, peer, stream)
            for address, nbytes, peer in receives:
                self.comm.recv(address, nbytes, nccl.NCCL_UINT8, peer, stream)
        finally:
            nccl.groupEnd()

    def abort(self):
        """End its kernels, wherever they wait.

        NCCL then waits for the device, and until every graph that has captured it is gone. So this
        only starts the abort, on a thread that needs no Python, since that may be ending.
        """
        cdef pthread_t thread
        if self.is_closed:
            return
        call = ctypes.CDLL("libnccl.so.2", os.RTLD_NOLOAD).ncclCommAbort
        cdef uintptr_t address = ctypes.cast(call, ctypes.c_void_p).value
        self.aborting.call = <int (*)(void *) noexcept nogil>address
        self.aborting.comm = <void *><uintptr_t>self.comm.comm
        self.is_closed = self.aborting.is_running = True
        if error := pthread_create(&thread, NULL, run_abort, &self.aborting):
            self.is_closed = self.aborting.is_running = False
            raise OSError(error, os.strerror(error))
        pthread_detach(thread)

    @property
    def is_aborting(self):
        return self.aborting.is_running

    def destroy(self):
        if not self.is_closed:
            self.is_closed = True
            self.gpu.as_current(self.comm.destroy)
