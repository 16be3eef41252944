"""A byte by which a kernel tells the host that it met a value out of range."""

import numpy as np

from datatypes.layout import Run

from ..memory.device import Device
from .selection import move_now


class Flag:
    def __init__(self, device: Device) -> None:
        self.pointer, self._value = device.scratch(1), np.zeros(1, np.uint8)
        move_now(Run(1), self.pointer, self._value, packing=False)

    def is_set(self) -> bool:
        """Ask once the kernel is complete."""
        move_now(Run(1), self.pointer, self._value, packing=True)
        return bool(self._value[0])
