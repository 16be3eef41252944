"""An address in any memory, and what keeps that memory where it is."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.weakref cimport PyWeakref_NewRef

from .owners cimport Owner

from .owners import CtypesObject

cnp.import_array()

cdef enum:
    LONGEST_LINEAGE = 64  # in case some object's `base` means something else


@cython.final
@cython.freelist(1024)
cdef class Pointer:
    """An address, with the `owner` that keeps it valid and its `device`, None for the host.

    The `producer` says whose memory it is, which decides how a move is ordered against their work:
    "cupy", "torch", "cuda_array_interface", "dlpack" or "opencl"; "several" for a concat of those;
    "temporary" for our own from CuPy's pool; "lasting" for what a `Timeline` orders and keeps; or
    one of our pools: "scratch" on a device, "pinned" by CUDA, or "mapped" by OpenCL.
    """

    def __init__(self, owner, int64_t address, device=None, bint readonly=False, producer=None):
        self.owner, self.address, self.device = owner, address, device
        self.readonly, self.producer = readonly, producer

    def __add__(self, int64_t nbytes):
        return self.shifted(nbytes)

    @property
    def place(self):
        return f"{self.device or 'host'} memory"

    cdef Pointer shifted(self, int64_t nbytes):
        cdef Pointer other = Pointer.__new__(Pointer)
        other.assign(self)
        other.address += nbytes
        return other

    cdef void assign(self, Pointer other) noexcept:
        self.owner, self.address, self.device = other.owner, other.address, other.device
        self.readonly, self.producer, self.guard = other.readonly, other.producer, other.guard
        self.owners = other.owners

    cdef aim_at(self, array):
        """Make a new pointer that of `pointer_to`."""
        self.address = <int64_t>cnp.PyArray_DATA(array)
        self.readonly = not cnp.PyArray_ISWRITEABLE(array)
        # A plain view holds only its base. If it can go at once, NumPy reuses its memory.
        if cnp.PyArray_CheckExact(array) and not cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA):
            base = cnp.PyArray_BASE(array)
            if base and cnp.PyArray_Check(<object>base):
                array = <object>base
        self.owner = array
        while cnp.PyArray_Check(array) and cnp.PyArray_BASE(array):
            array = <object>cnp.PyArray_BASE(array)
        if cnp.PyArray_Check(array):  # NumPy will not resize one that has a weak reference
            self.guard = PyWeakref_NewRef(array, None)
        else:
            self.hold(array)

    cpdef hold(self, source):
        """Keep the memory of a host array where it is, or else watch it.

        A reference to the array alone would not do: a NumPy view lets `resize(refcheck=False)` move
        its memory, and an `mmap` under it be closed.
        """
        self.guard = holds = [source]
        for each in lineage(source):
            if cnp.PyArray_Check(each):
                holds.append(PyWeakref_NewRef(each, None))
            elif getattr(each, "_b_needsfree_", False):
                self.owners = [CtypesObject(each)]
            elif PyObject_CheckBuffer(each):
                try:
                    holds.append(memoryview(each))
                except (TypeError, ValueError, BufferError):
                    pass

    cpdef check(self, bint writes=False):
        """Refuse memory that has moved. Its owners are told of a use that `writes`."""
        if self.owners is not None:
            for each in self.owners:
                (<Owner?>each).check()
        if writes:
            self.note_write()

    cdef note_write(self):
        if self.owners is not None:
            for each in self.owners:
                (<Owner?>each).note_write()


cdef Pointer new_pointer(owner, int64_t address, device, bint readonly, producer):
    cdef Pointer pointer = Pointer.__new__(Pointer)
    pointer.owner, pointer.address, pointer.device = owner, address, device
    pointer.readonly, pointer.producer = readonly, producer
    return pointer


cpdef Pointer pointer_to(array):
    """Element 0 of a NumPy array, whose memory cannot move while the pointer lives."""
    cdef Pointer pointer = Pointer.__new__(Pointer)
    pointer.aim_at(array)
    return pointer


cpdef list lineage(source):
    """An array or buffer, what it is a view of, and so on."""
    cdef list found = []
    while source is not None and len(found) < LONGEST_LINEAGE:
        found.append(source)
        if isinstance(source, memoryview):
            source = source.obj
        elif hasattr(source, "_b_base_"):  # of ctypes, where `from_buffer` keeps a memoryview
            kept = source._objects.values() if isinstance(source._objects, dict) else ()
            views = [each for each in kept if isinstance(each, memoryview)]
            source = views[0] if views and source._b_base_ is None else source._b_base_
        else:
            source = getattr(source, "base", None)
    return found


cpdef host_bytes(Pointer pointer, int64_t nbytes):
    """A flat uint8 array over existing host memory, which keeps its owner alive."""
    cdef cnp.npy_intp size = nbytes
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
        1, &size, cnp.NPY_UINT8, <void *>pointer.address
    )
    if pointer.readonly:
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    if pointer.address:  # or NumPy has allocated the empty array itself
        cnp.set_array_base(array, pointer)
    return array


cpdef lent_bytes(Pointer pointer, int64_t nbytes):
    """`host_bytes` for the user, who will read it without any check."""
    pointer.check()
    for each in pointer.owners or ():
        each.forbid_resizing()
    return host_bytes(pointer, nbytes)
