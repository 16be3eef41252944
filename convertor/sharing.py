"""A device message, described so that another process on the node can use it where it lies."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

from .memory.device import Allocation, Device
from .memory.pointer import Pointer
from .messages.region import Region
from .messages.selections import concat

__all__ = ["Shared", "mapped", "share"]


class Shared(NamedTuple):
    """A region's description, which is valid for as long as all its `allocations` are."""

    description: bytes
    allocations: list[Allocation]


class _Unshareable(Exception):
    pass


def share(region: Region) -> Shared | None:
    """How the region was made, with each pointer as a handle. None if one cannot be shared."""
    stream, allocations = io.BytesIO(), set[Allocation]()

    class Describer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if not (isinstance(value, Pointer) and value.device):
                return None
            if (allocation := value.device.export(value.address)) is None:
                raise _Unshareable
            allocations.add(allocation)
            return allocation, value.address - allocation.base, value.readonly

    try:
        Describer(stream).dump([part._made_from() for part in region._parts or [region]])
    except _Unshareable:
        return None
    return Shared(stream.getvalue(), list(allocations))


def mapped(description: bytes, device: Device) -> Region | None:
    """The region that another process has shared, or None if `device` cannot reach it."""

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: tuple[Allocation, int, bool]) -> Pointer:
            allocation, offset, readonly = key
            if (base := device.attach(allocation)) is None:
                raise _Unshareable
            base.readonly = readonly
            return base + offset

    try:
        recipes = Reader(io.BytesIO(description)).load()
    except _Unshareable:
        return None
    parts = [Region._of(*each) for each in recipes]
    return parts[0] if len(parts) == 1 else concat(*parts)
