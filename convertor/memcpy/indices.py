"""Indices that stay on a device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datatypes.layout import Indices, Run

from ..memory.device import Device
from ..memory.pointer import Pointer
from .selection import move_now


@dataclass(frozen=True, eq=False)
class Checked:
    """A private copy of some indices, as int64 from 0 up. It is a `layout.DeviceIndices`."""

    pointer: Pointer
    count: int

    @classmethod
    def empty(cls, device: Device, count: int) -> Checked:
        return cls(device.scratch(8 * count), count)

    @property
    def address(self) -> int:
        return self.pointer.address

    def __len__(self) -> int:
        return self.count

    def fetch(self) -> Indices:
        values = np.empty(self.count, np.int64)
        move_now(Run(values.nbytes), self.pointer, values, packing=True)
        return values
