"""Work that is repeated on one device, as a plan's steps are."""


cdef class Timeline:
    """The stream of that work, whichever it is from one call to the next. It stands for a stream.

    All between `open` and `close` is ordered at once against the producers of some pointers, and
    after what came before. So its moves can have "lasting" pointers, which cost no more ordering.
    It keeps a list of their memory until the work is complete, or its graph is gone.
    """

    def open(self, stream=None):
        raise NotImplementedError

    def close(self):
        raise NotImplementedError

    def record(self):
        """An event after the work so far."""
        raise NotImplementedError

    cdef bint resume(self, uintptr_t stream) noexcept nogil:
        """Go on with the stream of the last call, if that needs neither `open` nor `close`."""
        return False

    def signal(self, text, raised=(), awaited=(), captured=()):
        """An instruction that has the stream write and await flags of 32 bits at some addresses.

        A step raises some counters to its number, and then awaits others, which may wrap around.
        A captured step has its own list, whose entries say whether to wait, where, and the value.
        The word above an awaited flag, if it is set, ends the wait too.
        """
        raise NotImplementedError
