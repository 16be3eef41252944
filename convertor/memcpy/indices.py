"""Indices that stay on a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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

    @classmethod
    def uploaded(cls, device: Any, lists: Sequence[Indices]) -> list[Checked]:
        """Several lists from the host, in one transfer."""
        whole = np.concatenate(lists)
        rest, found = cls(device.upload(bytearray(whole.data)), len(whole)), []
        for each in lists:
            found.append(rest[: len(each)])
            rest = rest[len(each) :]
        return found

    @property
    def address(self) -> int:
        return self.pointer.address

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, part: slice) -> Checked:
        start, stop, _ = part.indices(self.count)
        return Checked(self.pointer + 8 * start, max(stop - start, 0))

    def fetch(self) -> Indices:
        values = np.empty(self.count, np.int64)
        if self.count:
            move_now(Run(values.nbytes), self.pointer, values, packing=True)
        return values
