"""A device message, described so that another process on the node can read it where it lies."""

from __future__ import annotations

import io
import pickle
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from datatypes.layout import Indices, Layout, Run, joined

from .memcpy.selection import move_now
from .memory import Allocation, Device, Parts, Pointer
from .region import Region


class Shared(NamedTuple):
    """It is valid for as long as all its `allocations` are."""

    description: bytes
    allocations: list[Allocation]


class _Unshareable(Exception):
    pass


def share(region: Region) -> Shared | None:
    """None if any of its memory cannot be shared."""
    device, stream = region._first.device, io.BytesIO()
    allocations: set[Allocation] = set()
    assert device

    def located(address: int) -> tuple[Allocation, int]:
        if (allocation := device.export(address)) is None:
            raise _Unshareable
        allocations.add(allocation)
        return allocation, address - allocation.base

    class Describer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            is_indices = hasattr(type(value), "fetch")
            return (*located(value.address), len(value)) if is_indices else None

        def reducer_override(self, value: Any) -> Any:  # leaves out all that is compiled
            if not isinstance(value, Layout):
                return NotImplemented
            return type(value), tuple(getattr(value, field.name) for field in fields(value))  # type: ignore[arg-type]

    try:
        parts = region._parts or [region]
        Describer(stream).dump([(*located(part._first.address), part._layout) for part in parts])
    except _Unshareable:
        return None
    return Shared(stream.getvalue(), list(allocations))


def attach(description: bytes, device: Device) -> tuple[Pointer, Layout] | None:
    """The first byte and the layout of a shared message, or None if `device` cannot reach it."""

    def located(allocation: Allocation, offset: int) -> Pointer:
        if (base := device.attach(allocation)) is None:
            raise _Unshareable
        return base + offset

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: Any) -> _TheirIndices:
            return _TheirIndices(located(*key[:2]), key[2])

    try:
        parts = [(located(*at), layout) for *at, layout in Reader(io.BytesIO(description)).load()]
    except _Unshareable:
        return None
    if len(parts) == 1:
        return parts[0]
    first = Parts(parts).pointer()
    return first, joined((part.address - first.address, layout) for part, layout in parts)


class _TheirIndices:
    """It is a `layout.DeviceIndices`."""

    def __init__(self, pointer: Pointer, count: int) -> None:
        self._pointer, self._count, self.address = pointer, count, pointer.address

    def __len__(self) -> int:
        return self._count

    def fetch(self) -> Indices:
        values = np.empty(self._count, np.int64)
        move_now(Run(values.nbytes), self._pointer, values, packing=True)
        return values
