"""The MPI types that packed bytes travel as."""

cimport cython

from ..node.pending cimport add_call

from functools import cache, lru_cache

from mpi4py import MPI

from datatypes import to_mpi
from datatypes.coercion import as_datatype
from datatypes.datatype import has_gaps
from datatypes.mpi_types import predefined_mpi_type
from datatypes.primitives import DTYPES

cdef object Datatype = MPI.Datatype  # for a finaliser, by when the module's names may have gone

# Before MPI 4, a count is a C int.
MOST_ELEMENTS = 2**63 - 1 if MPI.Get_version() >= (4, 0) else 2**31 - 1


@cython.final
cdef class Unit:
    """The `datatype` that elements of one predefined type travel as, and its `size`.

    A peer's `Get_count` then works. A reduction needs the `own` type, which is None if this MPI
    lacks it, and which may be a pair with `gaps`. The `mark_width` is 0 if it is too narrow for a
    mark (see `Argument`).
    """

    def __init__(self, element):
        self.element = element
        self.own = predefined_mpi_type(element)
        self.gaps = self.own is not None and has_gaps(as_datatype(self.own))
        self.datatype = MPI.BYTE if self.own is None or self.gaps else self.own
        self.size, self.untyped = self.datatype.size, element == "BYTE"
        self.exists, self.is_basic = self.own is not None, element in DTYPES
        self.mark_width = 8 if self.size >= 8 else 4 if element == "FLOAT" else 0


cdef dict units = {}


cpdef Unit unit_of(element):
    """The unit for the name of a predefined type, or for None, which stands for several."""
    return units.get(element) or units.setdefault(element, Unit(element))


@cache  # each stands for gigabytes, so they are few
def as_one(element, count):
    """One type for more elements than MPI can count."""
    datatype, size = unit_of(element).datatype, unit_of(element).size
    chunks, rest = divmod(count, 2**30)
    chunk = datatype.Create_contiguous(2**30)
    whole = MPI.Datatype.Create_struct(
        [chunks, rest], [0, chunks * 2**30 * size], [chunk, datatype]
    )
    chunk.Free()
    return whole.Commit()


class Owned(MPI.Datatype):
    """A type that is freed once it has been dropped. MPI keeps it while a request needs it."""

    def __del__(self):
        add_call(Datatype(self).free)


@lru_cache(maxsize=256)
def mpi_type(datatype):
    """MPI's type for one of ours, which the caller does not free."""
    return Owned(to_mpi(datatype))


@cache
def is_mapped(code):
    """Whether mpi4py has a type for a buffer's format under this MPI."""
    try:
        datatype = MPI.Datatype.fromcode(code)
    except ValueError:
        return False
    return bool(datatype and datatype.handle)  # see `predefined_mpi_type`
