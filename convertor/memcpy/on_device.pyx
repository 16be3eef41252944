"""The memcpy module of a device API. It hands each move to that move's `Accelerator`."""

from ..moves.move cimport Module, Move


cdef class OnDevice(Module):
    """Asynchronous moves on the devices of one API, which `devices()` describes."""

    cdef readonly object devices

    def __init__(self, api, priority, devices):
        super().__init__(api, priority)
        self.devices = devices

    cpdef refusal(self, Move move):
        device = device_of(move)
        if device is None:
            return "it needs device memory on one side"
        if device.api != self.name:
            return f"it does not serve {device.api} memory"
        if move.user.device is move.packed.device or device.reaches(move):
            return None
        return "the device cannot reach the other memory"

    cpdef start(self, Move move):
        return device_of(move).start(move)

    cpdef list start_all(self, list moves):
        return device_of(moves[0]).start_all(moves)

    def copy(self, move, source):
        return device_of(move).copy(move, source)

    def encodes(self, copy, queueing):
        return (copy.target.first.device or copy.source.first.device).encodes(copy, queueing)

    def instructions(self, copies, queueing):
        device = copies[0].target.first.device or copies[0].source.first.device
        return device.instructions(copies, queueing)

    def describe(self, move):
        return device_of(move).describe(move)

    def absence(self):
        try:
            return None if self.devices() else "there is no device"
        except Exception as error:  # a missing library or driver shows in many ways
            return str(error)


cdef inline device_of(Move move):
    return move.packed.device if move.user.device is None else move.user.device
