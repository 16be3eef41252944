"""What the checks of a call need to know of one of mpi4py's types, found once for each type."""

cimport cython

from convertor.messages.parsing cimport identity, item_at, length

from .handles cimport type_handle

from mpi4py import MPI

from datatypes import from_mpi, to_mpi
from datatypes.layout import Run
from datatypes.mpi_types import is_mishandled

from .wire import Owned

cdef object MpiType = MPI.Datatype, key = None
cdef bint mishandles_types = MPI.get_vendor()[0] == "Open MPI"
LONGS = frozenset({"LONG", "UNSIGNED_LONG"})
cdef dict constants = {}  # by the identity of one of mpi4py's constants
cdef tuple last_constant = (object(), None)  # and its traits, since a call asks several times
cdef dict by_handle = {}  # of all types that live, since asking MPI for an attribute is slow


@cython.final
cdef class Traits:
    """The bounds of a type."""

    def __init__(self, datatype):
        self.size = datatype.size
        self.extent = datatype.extent
        self.true_lb, self.true_extent = datatype.Get_true_extent()
        self.is_predefined = datatype.is_predefined
        self.handle = datatype.handle
        if not self.is_predefined and is_mishandled(datatype):
            self.substitute = Owned(to_mpi(datatype))

    cdef datatype(self):
        """Our datatype for it; or None, for the few that have no counterpart. MPI's must live."""
        if self.converted is None:
            try:
                self.converted = from_mpi(MpiType.fromhandle(self.handle))
            except (TypeError, ValueError):
                return None
        return self.converted

    cdef bint is_run(self, int64_t count) except -1:
        """Whether so many items are bytes that follow one another."""
        if self.size != self.true_extent or (count > 1 and self.size != self.extent):
            return False
        if self.is_predefined:
            return True
        return self.datatype() is not None and type(self.converted._placed.layout) is Run


cdef Traits traits_of(datatype):
    """Those of a type or a type code. None for anything else, which is mpi4py's to refuse."""
    global key, last_constant
    cdef tuple last = last_constant
    if last[0] is datatype:
        return <Traits>last[1]
    if (found := constants.get(identity(datatype))) is not None:
        last_constant = datatype, found
        return <Traits>found
    if isinstance(datatype, str):
        datatype = MpiType.fromcode(datatype)
    if not isinstance(datatype, MpiType):
        return None
    handle = type_handle(datatype)
    if (found := by_handle.get(handle)) is not None or not datatype:
        return <Traits>found
    if key is None:  # MPI may start after this module
        named = [each for each in vars(MPI).values() if isinstance(each, MpiType)]
        for each in [each for each in named if each and each.handle]:
            constants[identity(each)] = by_handle[type_handle(each)] = Traits(each)
        key = MpiType.Create_keyval(delete_fn=forget)
    found = Traits(datatype)
    if not datatype.is_predefined:
        MpiType.Set_attr(datatype, key, handle)
    return <Traits>by_handle.setdefault(handle, found)


def forget(datatype, keyval, handle):
    """MPI calls this as it frees a type, before it can give the handle to another."""
    by_handle.pop(handle, None)


cpdef sound_type(datatype):
    """A type that this MPI moves the right bytes for, in the place of any."""
    if not (mishandles_types and isinstance(datatype, MpiType)):
        return datatype
    cdef Traits traits = traits_of(datatype)
    return datatype if traits is None or traits.substitute is None else traits.substitute


cpdef with_sound_types(message):
    """A message of mpi4py's own, or a window's target, with the `sound_type` for each that it has."""
    if not mishandles_types or length(message) < 2:
        return message
    named = item_at(message, -1)
    if length(named) < 0:
        sound = sound_type(named)
        return message if sound is named else (*message[:-1], sound)
    for each in named:
        if not isinstance(each, MpiType):  # they are counts
            break
        if sound_type(each) is not each:
            return (*message[:-1], [sound_type(each) for each in named])
    return message


cdef bint has_longs(message) except -1:
    """Whether a list names a type with C's `long`, which has only 32 bits in external32."""
    if length(message) < 2 or not isinstance(item_at(message, -1), MpiType):
        return False
    cdef Traits traits = traits_of(item_at(message, -1))
    datatype = None if traits is None else traits.datatype()
    return datatype is not None and not LONGS.isdisjoint(datatype._elements)
