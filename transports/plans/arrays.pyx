"""The arrays that a plan's pieces lie in, for which each `Start` may name others."""

cimport cython
from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer, new_pointer
from convertor.messages.arrays cimport View, view_of
from convertor.messages.region cimport Region

import numpy as np

from datatypes.axes import may_meet
from datatypes.layout import Run, is_regular

cdef enum:
    KEPT_JUDGEMENTS = 4096


@cython.final
cdef class Place:
    """An array or a piece that stays put: where it lay at first, and where it lies `now`.

    `region` is all of it. Its `members` are the plan's regions in it, and `originals` the
    program's own for those.
    """

    cdef Region region
    cdef View view
    cdef Pointer now
    cdef list members, originals
    cdef bint written

    def __init__(self, Region region, View view):
        self.region, self.view, self.now = region, view, region._first.shifted(0)
        self.members, self.originals = [], []

    cdef move_to(self, Pointer first):
        """None takes it back."""
        cdef Region member, original
        cdef Py_ssize_t i
        self.now.assign(self.region._first if first is None else first)
        cdef int64_t distance = self.now.address - self.region._first.address
        for i in range(len(self.members)):
            member, original = <Region>self.members[i], <Region>self.originals[i]
            if member._first.owner is not None:
                member._first.assign(original._first if first is None else first)
            member._first.address = original._first.address + distance
            member._origin = original._origin + distance

    cdef bint holds(self, int64_t address) except -1:
        cdef int64_t at = address - self.region._first.address
        if not self.region._program.low <= at < self.region._program.high:
            return False
        return self.view.block >= 0 or may_meet(self.region._program.layout, Run(1), at)


cpdef tuple unnested(tuple arrays):
    """The arrays, which may have come as one list."""
    return tuple(arrays[0]) if len(arrays) == 1 and isinstance(arrays[0], (list, tuple)) else arrays


cdef class Arrays:
    """It gives a plan regions of its own, and moves those when `Start` names other arrays.

    Arrays that are `tied` share a piece, so they can only move together.
    """

    def __init__(self, given):
        cdef Region region
        self.arrays, self.fixed, self.owners = [], [], {}
        self.watched, self.judged, self.tied = {}, {}, set()
        for number, array in enumerate(given):
            region = Region.__new__(Region)
            self.arrays.append(Place(region, region.become(array, "C", f"arrays[{number}]")))
            self.pointers_on(region._first.device).append((<Place>self.arrays[-1]).now)

    def pointers_on(self, device):
        """A list with a pointer for each producer of the plan's memory on a device, at any time."""
        return self.watched.setdefault(device, [])

    def adopt(self, Region region, bint written):
        """The plan's own region for one of the program's."""
        cdef Pointer first = region._first
        cdef Region member = region._as(Region)
        cdef Place place
        if first.device is None or first.device.flat:  # an address is all that a move needs
            producer = None if first.device is None else "lasting"
            member._first = new_pointer(None, first.address, first.device, False, producer)
        else:
            member._first = first.shifted(0)

        homes = self.homes_of(region)
        if homes is None:
            raise ValueError("it lies only in part in one of the arrays")
        for number in homes:
            (<Place>self.arrays[number]).written |= written
            self.tied.update([(each, number) for each in homes if each < number])
        if homes:
            place = self.arrays[homes[0]]
            place.members.append(member)
            place.originals.append(region)
        else:
            self.fixed.append(Place(region, None))

        pointers = self.pointers_on(first.device)
        if not (pointers and first.producer in (None, "cupy", "torch")):
            pointers.append(first)
        elif first.producer != (<Pointer>pointers[-1]).producer:
            pointers.append(first)
        if first.owners is not None:
            of_array = (<Place>self.arrays[homes[0]]).now.owners if homes else None
            for owner in first.owners + (of_array or []):
                key = owner, not homes
                self.owners[key] = written or self.owners.get(key, False)
        return member

    def check_used(self):
        """Refuse arrays that hold none of the pieces, as when those are copies by mistake."""
        if self.arrays and self.fixed and not any([(<Place>each).members for each in self.arrays]):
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
        for number, place in enumerate(self.arrays):
            if place.now.device is not first.device or not place.region._program.size:
                continue
            if ends is None:
                ends = [first.address + each for each in outermost(region, place.view.block < 0)]
            inside = sum([place.holds(each) for each in ends])
            if inside == len(ends):
                homes.append(number)
            elif inside or meets(place.region, region):
                in_part = True
        return None if in_part and not homes else homes

    cdef bind(self, tuple given):
        """Move the pieces to other arrays. If those do not fit, this raises and changes nothing."""
        given = unnested(given)
        if len(given) != len(self.arrays):
            raise ValueError(f"the plan was made for {len(self.arrays)} array(s), got {len(given)}")
        cdef Py_ssize_t i, j
        cdef Place place
        cdef Pointer first
        cdef View view
        self.is_bound = True
        try:
            for i in range(len(given)):
                place, first = <Place>self.arrays[i], Pointer.__new__(Pointer)
                view = view_of(given[i], "C", "an array", first)
                if view is not place.view or first.device is not place.now.device:
                    check_alike(i, view, first, place)
                if first.readonly and place.written:
                    raise BufferError(f"array {i} is read-only, and the plan receives into it")
                first.address += view.offset
                place.move_to(first)
            for i in range(len(given)):
                for j in range(i + 1, len(given) + len(self.fixed)):
                    self.check_apart(i, j)
        except BaseException:
            self.unbind()
            raise

    cdef check_apart(self, Py_ssize_t i, Py_ssize_t j):
        """Refuse two places that overlap otherwise than at first. The second may be a fixed one."""
        cdef Py_ssize_t count = len(self.arrays)
        cdef Place one = <Place>self.arrays[i]
        cdef Place other = <Place>(self.arrays[j] if j < count else self.fixed[j - count])
        cdef int64_t distance = other.now.address - one.now.address
        if distance == other.region._first.address - one.region._first.address:
            return
        if self.tied and (i, j) in self.tied:
            raise ValueError(
                f"a piece lies in both of the plan's arrays {i} and {j}, so others in their places "
                "must overlap as they do"
            )
        ours, theirs = one.region._program, other.region._program
        if not ours.low - theirs.high < distance < ours.high - theirs.low:
            return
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
        if self.is_bound:
            self.is_bound = False
            for place in self.arrays:
                (<Place>place).move_to(None)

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
                (<Place>place).now.check(writes and (<Place>place).written)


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
