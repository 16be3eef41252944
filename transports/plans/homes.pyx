"""Which of an `Exchange_init`'s arrays each of its pieces moves with."""

cimport cython
from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer
from convertor.messages.arrays cimport View
from convertor.messages.region cimport Region

from .arrays cimport Arrays
from .reading cimport Reading
from .spans cimport Span, Spans

import numpy as np

from convertor.tables import Side, unowned
from datatypes.axes import may_meet
from datatypes.layout import Run, is_regular

from .arrays import unlike

cdef enum:
    KEPT_JUDGEMENTS = 4096

cdef tuple ONE_STREAM = (None, "cupy", "torch")  # producers whose arrays all have the same stream


@cython.final
cdef class Place:
    """An array, or a part of a piece that lies in none."""

    cdef Region region  # all of it, where it lay at first
    cdef View view  # of an array
    cdef int64_t shift  # from there, of the arrays that were checked last
    cdef bint is_used

    def __init__(self, Region region, View view):
        self.region = region
        self.view = view

    cdef inline device(self):
        return self.region._first.device

    cdef inline int64_t first(self) noexcept:
        return self.region._first.address + self.shift

    cdef inline int64_t low(self) noexcept:
        return self.first() + self.region._program.low

    cdef inline int64_t high(self) noexcept:
        return self.first() + self.region._program.high

    cdef bint holds(self, int64_t address) except -1:
        cdef int64_t at = address - self.region._first.address
        if not self.region._program.low <= at < self.region._program.high:
            return False
        return self.view.block >= 0 or may_meet(self.region._program.layout, Run(1), at)


@cython.final
cdef class Homes(Arrays):
    """Other arrays must have the same strides, and overlap as these do."""

    cdef list places  # of the arrays
    cdef list fixed  # and of the parts that lie in none
    cdef Spans spans  # of the arrays, when they were last sorted
    cdef dict judged  # whether two places meet, by their numbers and distance
    cdef set tied  # pairs of arrays that share a piece, so they can only move together

    def __init__(self, Reading own):
        cdef Region region
        super().__init__(own)
        self.takes_any_strides = False
        self.owners.clear()  # only those of pieces matter
        self.places, self.fixed, self.judged, self.tied = [], [], {}, set()
        for array in own.arrays():
            region = Region.__new__(Region)
            self.places.append(Place(region, region.become(array, "C", "an array")))
        self.spans = Spans(self.count)
        self.sort_spans()

    @property
    def hold_all_pieces(self):
        return not self.fixed

    def side_of(self, Region region, bint written):
        """Where a region of the program's lies in each step."""
        cdef Pointer first = region._first
        homes = self.homes_of(region)
        if homes is None:
            raise ValueError("it lies only in part in one of the arrays")
        for number in homes:
            self.is_written[number] |= written
            (<Place>self.places[number]).is_used = True
        self.tied.update([(homes[0], number) for number in homes[1:]])
        if not homes:
            self.fixed.append(Place(region, None))

        pointers = self.pointers_on(first.device)
        if not (pointers and first.producer in ONE_STREAM):
            pointers.append(first)
        elif first.producer != (<Pointer>pointers[-1]).producer:
            pointers.append(first)
        self.watch(first, not homes, written)
        if homes:
            self.watch(self.own.pointers[homes[0]], False, written)
        is_flat = first.device is None or first.device.flat
        ours = unowned(first) if homes or is_flat else first
        return Side(region._program.layout, ours, 1 + homes[0] if homes else 0)

    def check_used(self):
        """Refuse arrays that hold none of the pieces, as when those are copies by mistake."""
        if self.places and self.fixed and not any([(<Place>each).is_used for each in self.places]):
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
            place = <Place>self.places[number]
            if place.device() is not first.device or not place.region._program.size:
                continue
            if ends is None:
                ends = [first.address + each for each in outermost(region, place.view.block < 0)]
            inside = sum([place.holds(each) for each in ends])
            if inside == len(ends):
                homes.append(number)
            elif inside or meets(place.region, region):
                in_part = True
        return None if in_part and not homes else sorted(homes)

    cdef list in_use(self):
        return [self.now, self.fixed]

    cdef bint are_independent(self) noexcept:
        return not (self.fixed or self.tied)

    cdef check_strides(self, Reading other):
        cdef Py_ssize_t i
        if other.strides != self.own.strides:
            for i, (now, then) in enumerate(zip(other.arrays(), self.own.arrays())):
                if now.bytes_layout() != then.bytes_layout():
                    raise unlike(i, now, then)
        for i in range(self.count):
            (<Place>self.places[i]).shift = other.address(i) - self.own.address(i)
        self.check_overlaps()

    cdef sort_spans(self):
        cdef Py_ssize_t i
        cdef Place place
        for i in range(self.count):
            place = <Place>self.places[i]
            self.spans.spans[i] = Span(place.low(), place.high(), 0, i)
        self.spans.sort()

    cdef check_overlaps(self):
        """Refuse arrays that overlap otherwise than at first, each other or a fixed part."""
        cdef Py_ssize_t i, j, at
        cdef Place place
        for i, j in self.tied:
            if (<Place>self.places[i]).shift != (<Place>self.places[j]).shift:
                raise ValueError(
                    f"a piece lies in both of the plan's arrays {i} and {j}, so others in their "
                    "places must overlap as they do"
                )
        self.sort_spans()
        for j in range(self.count + len(self.fixed)):
            place = <Place>(self.places[j] if j < self.count else self.fixed[j - self.count])
            at = self.spans.below(place.high())
            while (i := self.spans.next_above(place.low(), &at)) >= 0:
                if i < j and (<Place>self.places[i]).shift != place.shift:
                    self.check_apart(i, j)

    cdef check_apart(self, Py_ssize_t i, Py_ssize_t j):
        """Refuse two places whose spans overlap, if their bytes do. The second may be fixed."""
        cdef Py_ssize_t count = self.count
        cdef Place one = <Place>self.places[i]
        cdef Place other = <Place>(self.places[j] if j < count else self.fixed[j - count])
        cdef int64_t distance = other.first() - one.first()
        ours, theirs = one.region._program, other.region._program
        if one.device() is not other.device() or not (ours.size and theirs.size):
            return
        meet = self.judged.get(key := (i, j, distance))
        if meet is None:
            if len(self.judged) == KEPT_JUDGEMENTS:
                self.judged.clear()
            meet = self.judged[key] = may_meet(ours.layout, theirs.layout, distance)
        if meet:
            what = f"array {j}" if j < count else "a piece that lies in none of the plan's arrays"
            raise ValueError(f"array {i} overlaps {what}, as the original did not")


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
