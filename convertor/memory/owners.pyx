"""The owners of memory that a move must consult: PyTorch's and ctypes'."""

cimport cython

import ctypes
import sys


cdef class Owner:
    """An object that memory belongs to, and where that memory was when its message was made."""

    def __eq__(self, other):
        if not isinstance(other, Owner) or (<Owner>other).source is not self.source:
            return False
        return (<Owner>other).address == self.address and (<Owner>other).nbytes == self.nbytes

    def __hash__(self):
        return id(self.source)

    cdef bint has_moved(self) except -1:
        """Whether the source has moved its memory, whoever holds that."""
        raise NotImplementedError

    cpdef check(self):
        if self.has_moved():
            raise moved_error()

    def check_base(self):
        """Refuse a view that its base has left, since the program's exchange is meant for that."""

    cpdef note_write(self):
        """Tell the source that its memory is written."""

    def forbid_resizing(self):
        """For good, if that is possible, since a NumPy view of the memory is handed out."""


@cython.final
cdef class CtypesObject(Owner):
    def __cinit__(self, source):
        self.source = source
        self.address = ctypes.addressof(source)
        self.nbytes = ctypes.sizeof(source)

    cdef bint has_moved(self) except -1:
        place = ctypes.addressof(self.source), ctypes.sizeof(self.source)
        return place != (self.address, self.nbytes)


cdef object increment_version = None


@cython.final
cdef class Tensor(Owner):
    """A tensor at an `address`, and the storage that it had then.

    The storage may be resized, and `tensor.data = ...` gives the tensor another. Autograd sees a
    write only by its version.
    """

    def __cinit__(self, source, int64_t address):
        self.source = source
        self.address = address
        self.storage = source.untyped_storage()
        self.nbytes = self.storage.nbytes()
        self.base = source._base
        if self.base is not None:
            self.base_address = self.base.data_ptr()

    cdef bint has_moved(self) except -1:
        cdef int64_t address = self.source.data_ptr(), nbytes = self.storage.nbytes()
        return address != self.address or nbytes != self.nbytes

    def check_base(self):
        if self.base is not None and self.base.data_ptr() != self.base_address:
            raise moved_error()

    cpdef note_write(self):
        global increment_version
        if increment_version is None:
            increment_version = sys.modules["torch"].autograd.graph.increment_version
        increment_version(self.source)

    def forbid_resizing(self):
        storage_as_numpy(self.storage)


def moved_error():
    return BufferError(
        "the buffer has been resized, or given other data, since its message was made; "
        "make a new one"
    )


def storage_as_numpy(storage):
    """All of a host tensor's storage. As after any `numpy()`, that can no longer be resized."""
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
