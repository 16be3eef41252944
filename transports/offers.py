"""What one rank has told another about its device messages, so that it need say it only once.

The sender decides what the receiver keeps, and its decisions arrive in order.
"""

from collections import OrderedDict
from itertools import count
from typing import NamedTuple

from convertor.memory import Allocation, Device
from convertor.region import Region
from convertor.sharing import mapped, share

KEPT = 128  # for each peer. A halo has 26 messages for each set of arrays.


class Offer(NamedTuple):
    numbers: tuple[int, ...]  # the message's, and then those that are withdrawn
    description: bytes = b""  # the first time


class Offered:
    """The sender's side."""

    def __init__(self) -> None:
        self._numbers = count()
        self._kept: OrderedDict[object, tuple[int, Device, list[Allocation]]] = OrderedDict()

    def offer(self, region: Region) -> Offer | None:
        """None if the memory cannot be shared."""
        key, device = (region._first.address, region._layout._digest), region._first.device
        if key in self._kept and self._is_valid(key):
            self._kept.move_to_end(key)
            return Offer((self._kept[key][0],))
        if device is None or (shared := share(region)) is None:
            return None
        # Memory that has been freed stays allocated until the peer unmaps it.
        crowded = len(self._kept) >= KEPT
        stale = [
            k for i, k in enumerate(self._kept) if (crowded and i == 0) or not self._is_valid(k)
        ]
        withdrawn = [self._kept.pop(each)[0] for each in stale]
        self._kept[key] = next(self._numbers), device, shared.allocations
        return Offer((self._kept[key][0], *withdrawn), shared.description)

    def _is_valid(self, key: object) -> bool:
        _, device, allocations = self._kept[key]
        return all(map(device.holds, allocations))


class Remote:
    """A peer's message, mapped on first use."""

    def __init__(self, description: bytes) -> None:
        self._description = description
        self._attached: dict[Device, Region | None] = {}

    def on(self, device: Device | None) -> Region | None:
        if device is None:
            return None
        if device not in self._attached:
            self._attached[device] = mapped(self._description, device)
        return self._attached[device]


class Own:
    """Likewise, in a send to this very process."""

    def __init__(self, region: Region) -> None:
        self._region = region

    def on(self, device: Device | None) -> Region | None:
        return self._region if self._region._first.device is device else None


def accept(kept: dict[int, Remote], offer: Offer) -> Remote:
    """The receiver's side."""
    (number, *withdrawn), description = offer
    for each in withdrawn:
        del kept[each]
    if description:
        kept[number] = Remote(description)
    return kept[number]
