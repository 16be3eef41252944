"""The arrays that a plan's pieces lie in, for which each `Start` may name others."""

cimport cython
from cpython.mem cimport PyMem_Free

from convertor.memcpy.instructions cimport zeroed
from convertor.memory.pointer cimport Pointer, new_pointer
from convertor.messages.arrays cimport View, view_of
from convertor.messages.region cimport Region

from .spans cimport Span

import numpy as np

from convertor.tables import Side
from datatypes.axes import may_meet
from datatypes.layout import Run, is_regular

cdef enum:
    KEPT_JUDGEMENTS = 4096

cdef tuple ONE_STREAM = (None, "cupy", "torch")  # producers whose arrays all have the same stream


@cython.final
cdef class Place:
    """An array, or a part of a piece that lies in none."""

    cdef Region region  # all of it, where it lay at first
    cdef View view  # of an array
    cdef Pointer now  # its first byte in this step
    cdef bint is_used, is_written

    def __init__(self, Region region, View view):
        self.region = region
        self.view = view
        self.now = region._first.shifted(0)

    cdef inline int64_t shift(self) noexcept:
        return self.now.address - self.region._first.address

    cdef inline int64_t low(self) noexcept:
        return self.now.address + self.region._program.low

    cdef inline int64_t high(self) noexcept:
        return self.now.address + self.region._program.high

    cdef bint holds(self, int64_t address) except -1:
        cdef int64_t at = address - self.region._first.address
        if not self.region._program.low <= at < self.region._program.high:
            return False
        return self.view.block >= 0 or may_meet(self.region._program.layout, Run(1), at)


cpdef tuple unnested(tuple arrays):
    """The arrays, which may have come as one list."""
    return tuple(arrays[0]) if len(arrays) == 1 and isinstance(arrays[0], (list, tuple)) else arrays


@cython.final
cdef class Arrays:
    """It says which array each piece moves with, and checks those that `Start` names instead."""

    def __init__(self, given):
        cdef Region region
        cdef Place place
        self.count = len(given)
        self.step = Step(self.count)
        self.addresses = <void **>zeroed(self.count, sizeof(void *))
        self.origins = <int64_t *>zeroed(self.count, sizeof(int64_t))
        self.is_on_gpu = <char *>zeroed(self.count, 1)
        self.arrays, self.fixed, self.owners = [], [], {}
        self.watched, self.judged, self.tied = {}, {}, set()
        for number, array in enumerate(given):
            region = Region.__new__(Region)
            place = Place(region, region.become(array, "C", f"arrays[{number}]"))
            self.arrays.append(place)
            self.step.firsts[1 + number] = place.now
            self.origins[number] = region._origin
            self.addresses[number] = <void *>region._origin
            self.is_on_gpu[number] = place.now.device is not None and place.now.device.flat
            self.pointers_on(place.now.device).append(place.now)
        self.spans = Spans(self.count)
        self.sort_spans()

    def __dealloc__(self):
        PyMem_Free(self.addresses)
        PyMem_Free(self.origins)
        PyMem_Free(self.is_on_gpu)

    def pointers_on(self, device):
        """A list with a pointer for each producer of the plan's memory on a device, at any time."""
        return self.watched.setdefault(device, [])

    def side_of(self, Region region, bint written):
        """Where a region of the program's lies in each step."""
        cdef Pointer first = region._first, ours = first
        if first.device is None or first.device.flat:  # an address is all that a copy needs
            producer = None if first.device is None else "lasting"
            ours = new_pointer(None, first.address, first.device, False, producer)

        homes = self.homes_of(region)
        if homes is None:
            raise ValueError("it lies only in part in one of the arrays")
        for number in homes:
            (<Place>self.arrays[number]).is_written |= written
            (<Place>self.arrays[number]).is_used = True
        self.tied.update([(homes[0], number) for number in homes[1:]])
        if not homes:
            self.fixed.append(Place(region, None))

        pointers = self.pointers_on(first.device)
        if not (pointers and first.producer in ONE_STREAM):
            pointers.append(first)
        elif first.producer != (<Pointer>pointers[-1]).producer:
            pointers.append(first)
        if first.owners is not None:
            of_array = (<Place>self.arrays[homes[0]]).now.owners if homes else None
            for owner in first.owners + (of_array or []):
                key = owner, not homes
                self.owners[key] = written or self.owners.get(key, False)
        return Side(region._program.layout, ours, 1 + homes[0] if homes else 0)

    def check_used(self):
        """Refuse arrays that hold none of the pieces, as when those are copies by mistake."""
        if self.arrays and self.fixed and not any([(<Place>each).is_used for each in self.arrays]):
            raise ValueError(
                "no piece lies in any of the arrays. An index list or a mask makes a temporary "
                "copy; write convertor.take(array, indices), or leave arrays out"
            )

    cdef list homes_of(self, region):
        """The numbers of the arrays that it lies in. None if it lies in one only in part."""
        cdef Pointer first = (<Region>region)._first
        cdef Place place
        cdef list homes = [], ends = None
        cdef bint in_part = False
        cdef int64_t low = first.address + (<Region>region)._program.low
        cdef int64_t high = first.address + (<Region>region)._program.high
        cdef Py_ssize_t number, at = self.spans.below(high)
        while (number := self.spans.next_above(low, &at)) >= 0:
            place = <Place>self.arrays[number]
            if place.now.device is not first.device or not place.region._program.size:
                continue
            if ends is None:
                ends = [first.address + each for each in outermost(region, place.view.block < 0)]
            inside = sum([place.holds(each) for each in ends])
            if inside == len(ends):
                homes.append(number)
            elif inside or meets(place.region, region):
                in_part = True
        return None if in_part and not homes else sorted(homes)

    cdef bind(self, tuple given):
        """Take other arrays for a step, or the plan's own. If they do not fit, nothing changes."""
        try:
            if given:
                self.is_bound = True
                self.move_to(unnested(given))
                self.check_overlaps()
            self.check(True)
        except BaseException:
            self.unbind()
            raise

    cdef move_to(self, tuple given):
        if len(given) != self.count:
            raise ValueError(f"the plan was made for {self.count} array(s), got {len(given)}")
        cdef Py_ssize_t i
        cdef Place place
        cdef Pointer first
        cdef View view
        for i in range(self.count):
            place, first = <Place>self.arrays[i], Pointer.__new__(Pointer)
            view = view_of(given[i], "C", "an array", first)
            if view is not place.view or first.device is not place.now.device:
                check_alike(i, view, first, place)
            if first.readonly and place.is_written:
                raise BufferError(f"array {i} is read-only, and the plan receives into it")
            first.address += view.offset
            place.now.assign(first)
            self.addresses[i] = <void *>(self.origins[i] + place.shift())

    cdef int64_t shift_to(self, void *const *addresses) noexcept nogil:
        """Set the step's shifts, to 0 if there are no addresses. It returns all bits of a GPU's."""
        cdef int64_t shift, bits = 0
        cdef Py_ssize_t i
        for i in range(self.count):
            shift = <int64_t>addresses[i] - self.origins[i] if addresses else 0
            self.step.shifts[1 + i] = shift
            if self.is_on_gpu[i]:
                bits |= shift
        return bits

    cdef list in_use(self):
        """Pointers that keep all the memory of this step."""
        return [(<Place>place).now.shifted(0) for place in self.arrays + self.fixed]

    cdef sort_spans(self):
        cdef Py_ssize_t i
        cdef Place place
        for i in range(self.count):
            place = <Place>self.arrays[i]
            self.spans.spans[i] = Span(place.low(), place.high(), 0, i)
        self.spans.sort()

    cdef check_overlaps(self):
        """Refuse arrays that overlap otherwise than at first, each other or a fixed part."""
        cdef Py_ssize_t i, j, at
        cdef Place place
        for i, j in self.tied:
            if (<Place>self.arrays[i]).shift() != (<Place>self.arrays[j]).shift():
                raise ValueError(
                    f"a piece lies in both of the plan's arrays {i} and {j}, so others in their "
                    "places must overlap as they do"
                )
        self.sort_spans()
        for j in range(self.count + len(self.fixed)):
            place = <Place>(self.arrays[j] if j < self.count else self.fixed[j - self.count])
            at = self.spans.below(place.high())
            while (i := self.spans.next_above(place.low(), &at)) >= 0:
                if i < j and (<Place>self.arrays[i]).shift() != place.shift():
                    self.check_apart(i, j)

    cdef check_apart(self, Py_ssize_t i, Py_ssize_t j):
        """Refuse two places whose spans overlap, if their bytes do. The second may be fixed."""
        cdef Py_ssize_t count = self.count
        cdef Place one = <Place>self.arrays[i]
        cdef Place other = <Place>(self.arrays[j] if j < count else self.fixed[j - count])
        cdef int64_t distance = other.now.address - one.now.address
        ours, theirs = one.region._program, other.region._program
        if one.now.device is not other.now.device or not (ours.size and theirs.size):
            return
        meet = self.judged.get(key := (i, j, distance))
        if meet is None:
            if len(self.judged) == KEPT_JUDGEMENTS:
                self.judged.clear()
            meet = self.judged[key] = may_meet(ours.layout, theirs.layout, distance)
        if meet:
            what = f"array {j}" if j < count else "a piece that lies in none of the plan's arrays"
            raise ValueError(f"array {i} overlaps {what}, as the original did not")

    cdef unbind(self):
        cdef Py_ssize_t i
        cdef Place place
        if self.is_bound:
            self.is_bound = False
            for i in range(self.count):
                place = <Place>self.arrays[i]
                place.now.assign(place.region._first)
                self.addresses[i] = <void *>self.origins[i]

    cdef check(self, bint writes):
        """Refuse memory that has moved. If the step `writes` now, tell the owners of its receives."""
        if self.owners:
            for (owner, is_fixed), is_written in self.owners.items():
                if is_fixed or not self.is_bound:
                    owner.check()
                    owner.check_base()
                    if writes and is_written:
                        owner.note_write()
        if self.is_bound:
            for place in self.arrays:
                (<Place>place).now.check(writes and (<Place>place).is_written)


cdef bint meets(Region array, Region piece) except -1:
    """True only if they share a byte, which is known for a view."""
    cdef int64_t distance = piece._first.address - array._first.address
    ours, theirs = array._program, piece._program
    if not ours.low - theirs.high < distance < ours.high - theirs.low:
        return False
    return not theirs.indexed and is_regular(theirs.layout) and may_meet(
        ours.layout, theirs.layout, distance
    )


cdef list outermost(Region region, bint among_gaps):
    """The offsets of some bytes of a region. An array that holds these is taken to hold all."""
    program = region._program
    ends = [program.low, program.high - 1]
    if among_gaps and is_regular(program.layout):
        ends += program.layout.locate(np.array([0, program.size - 1])).tolist()
    return ends


cdef check_alike(number, View view, Pointer first, Place place):
    _, shape, _, dtype = view.recipe
    same = shape == place.view.recipe[1] and dtype == place.view.dtype
    same = same and view.program.layout == place.view.program.layout
    if not (same and first.device is place.now.device):
        now, then = described(view, first), described(place.view, place.now)
        raise ValueError(f"array {number} has {now}, but the plan was made for {then}")


cdef str described(View view, Pointer first):
    return "shape {1}, strides {2} and dtype {3} in {4}".format(*view.recipe, first.place)
