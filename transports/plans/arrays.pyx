"""The arrays that a plan's pieces lie in, for which each `Start` may name others."""

from cpython.mem cimport PyMem_Free

from convertor.messages.region cimport Region, check_writable
from convertor.moves.instructions cimport zeroed

cdef Pointer NOWHERE = Pointer(None, 0)


cdef class Arrays:
    """Those of a pattern's plan, of which a step writes the ones with the numbers `written`.

    Others in their places may have any strides.
    """

    def __init__(self, Reading own, written=()):
        cdef Py_ssize_t number
        cdef Pointer first
        self.count = own.count
        self.takes_any_strides = True
        self.step = Step(self.count)
        self.addresses = <void **>zeroed(self.count, sizeof(void *))
        self.is_written = <char *>zeroed(self.count, 1)
        self.is_on_gpu = <char *>zeroed(self.count, 1)
        self.firsts, self.owners, self.watched = [], {}, {}
        for number in written:
            self.is_written[number] = True
        for number, device in enumerate(own.devices):
            self.step.firsts[1 + number] = first = Pointer.__new__(Pointer)
            self.firsts.append(first)
            self.is_on_gpu[number] = device is not None and device.flat
            if device is not None:
                self.pointers_on(device).append(first)
        self.adopt(own)

    def __dealloc__(self):
        PyMem_Free(self.addresses)
        PyMem_Free(self.is_written)
        PyMem_Free(self.is_on_gpu)

    def pointers_on(self, device):
        """A list with a pointer for each producer of the plan's memory on a device, at any time."""
        return self.watched.setdefault(device, [])

    cdef adopt(self, Reading own):
        """Make some arrays the plan's own."""
        cdef Py_ssize_t i
        for i, framework in own.frameworks.items() if own.frameworks else ():
            if not own.is_unowned and (framework == "torch" or self.is_written[i]):
                own = own.unowned()  # no step can use them, and a reference hinders JAX's donation
        self.are_named = own.is_unowned
        self.own = own
        self.aim_at(own)
        for i in range(self.count):
            self.watch(own.pointers[i], False, self.is_written[i])

    cdef let_go(self):
        """Keep no array."""
        self.own = self.now = None
        self.owners.clear()
        self.has_owners = False
        for first in self.firsts:
            (<Pointer>first).assign(NOWHERE)

    cdef watch(self, Pointer pointer, bint is_fixed, bint is_written):
        if pointer.owners is not None:
            for owner in pointer.owners:
                self.has_owners = True
                key = owner, is_fixed
                self.owners[key] = is_written or self.owners.get(key, False)

    cdef bind(self, Reading other):
        """Take other arrays for a step. If they do not fit, nothing changes."""
        self.check_like(other)
        self.check_writable(other)
        self.check_strides(other)
        self.aim_at(other)

    cpdef check_like(self, Reading other):
        """Refuse arrays of another number, shape, dtype or device."""
        if other.is_like(self.own):
            return
        if other.count != self.count:
            text = f"the plan was made for {self.count} array(s), got {other.count}"
            advice = "; name those that its pieces lie in with arrays="
            raise ValueError(text if self.count or self.takes_any_strides else text + advice)
        for number, (now, then) in enumerate(zip(other.arrays(), self.own.arrays())):
            if not is_alike(now, then):
                raise unlike(number, now, then)

    cdef check_writable(self, Reading arrays):
        cdef Py_ssize_t i
        for i in range(self.count):
            if self.is_written[i] and (<Pointer>arrays.pointers[i]).readonly:
                raise BufferError(
                    f"array {i} is read-only, and the plan receives into it; apply returns new ones"
                )

    cdef check_strides(self, Reading other):
        """Refuse arrays of the right shapes that lie as the plan cannot serve them."""
        if other.overlaps and not self.own.overlaps:
            if not any([self.is_written[<Py_ssize_t>each[0]] for each in other.overlaps]):
                return
            numbers = ", ".join([str(each[0]) for each in other.overlaps[:8]])
            raise ValueError(f"one of the arrays {numbers} overlaps another, unlike the originals")

    cdef aim_at(self, Reading arrays):
        cdef Py_ssize_t i
        self.now = arrays
        for i in range(self.count):
            (<Pointer>self.firsts[i]).assign(<Pointer>arrays.pointers[i])
            self.addresses[i] = <void *>arrays.address(i)

    cdef unbind(self):
        if self.now is not self.own:
            self.aim_at(self.own)

    cdef int64_t shift_to(self, void *const *addresses, const int64_t *origins) noexcept nogil:
        """Set the step's shifts from some origins. It returns all bits of those on a GPU."""
        cdef int64_t shift, bits = 0
        cdef Py_ssize_t i
        for i in range(self.count):
            shift = <int64_t>(addresses[i] if addresses else self.addresses[i]) - origins[i]
            self.step.shifts[1 + i] = shift
            if self.is_on_gpu[i]:
                bits |= shift
        return bits

    cdef list in_use(self):
        """What keeps all the memory of this step."""
        return [self.now]

    cdef bint is_plain(self) noexcept nogil:
        """Whether a step can take the own arrays without a `check`."""
        return not (self.are_named or self.has_owners)

    cdef bint are_independent(self) noexcept:
        """Whether any arrays that are like the own ones and apart pass `check_strides`."""
        return True

    cdef unnamed_error(self):
        """That of a step without arrays, if they `are_named`."""
        return BufferError(
            "the plan was made from JAX's arrays or from tensors that need gradients, which no "
            "step may change in place; call its apply, or pass other arrays"
        )

    cdef check(self, bint writes, bint is_fresh=False):
        """Refuse memory that has moved. If the step `writes` now, tell the owners that it does.

        Other arrays whose reading `is_fresh` have had no time to move.
        """
        cdef bint is_bound = self.now is not self.own
        cdef Py_ssize_t i
        if self.owners:
            for (owner, is_fixed), is_written in self.owners.items():
                if is_fixed or not is_bound:
                    owner.check()
                    owner.check_base()
                    if writes and is_written:
                        owner.note_write()
        for i in range(self.count if is_bound else 0):
            if not is_fresh:
                (<Pointer>self.firsts[i]).check()
            if writes and self.is_written[i]:
                (<Pointer>self.firsts[i]).note_write()


cdef class NamedArrays(Arrays):
    """Those of a plan that keeps none. Its own only say what shapes, dtypes and devices it takes.

    The arrays of a step may overlap, and one without rows may stand for any other such.
    """

    def disown(self):
        """Keep the own arrays no longer, once the table has been made."""
        self.adopt(self.own.unowned())

    cpdef check_like(self, Reading other):
        if other.is_like(self.own):
            return
        if other.count != self.count:
            raise self.unnamed_error()
        for number, (now, then) in enumerate(zip(other.arrays(), self.own.arrays())):
            if not (is_alike(now, then) or now.shape[:1] == then.shape[:1] == (0,)):
                raise unlike(number, now, then)

    cdef check_strides(self, Reading other):
        for number in other.tangled or ():
            if self.is_written[<Py_ssize_t>number]:
                check_writable(Region(other.arrays()[number]))

    cdef unnamed_error(self):
        return ValueError(
            f"a step of a route takes its {self.count // 2} array(s) and then as many results; or "
            "call apply for new results"
        )


cdef bint is_alike(now, then) except -1:
    is_same = now.shape == then.shape and now.dtype == then.dtype
    return is_same and now.pointer.device is then.pointer.device


def unlike(number, now, then):
    """The error for an `Array` that cannot take the place of another."""
    by_strides = is_alike(now, then)
    now, then = (
        f"strides {strides}" if by_strides else f"shape {shape} and dtype {dtype} in {first.place}"
        for first, shape, strides, dtype in (now, then)
    )
    return ValueError(f"array {number} has {now}, but the plan was made for {then}")
