"""What a plan moves between this rank and each peer, whatever the strides of its arrays."""

from collections.abc import Iterable
from typing import Any

from convertor.memory.device import Device

from ..node.context import Context
from ..node.ranges import rounded_up

ALIGNMENT = 16  # of each group among the packed bytes: a kernel's widest word


class Edge:
    """All that goes one way between two ranks. Nothing changes once it is made.

    Its pieces come in *groups*, in the sender's order. Those of one group are packed without gaps.
    """

    def __init__(
        self,
        context: Context,
        rank: int,
        sending: bool,
        sizes: list[list[int]],
        devices: set[Device | None],
        their_memory: str,
    ) -> None:
        self.rank = rank  # the peer's, as the program names it
        self.peer = context.ranks[rank]  # and in the context
        self.sending = sending
        self.sizes = sizes  # by group: the bytes of each piece, none of which is empty
        self.offsets, self.nbytes = laid_out(map(sum, sizes))
        self.devices = devices  # that its pieces lie in on this rank
        self.memories = {memory_of(devices), their_memory}
        self.not_shared = context.node.refusal(self.peer)  # why the ranks cannot share memory

    def __str__(self) -> str:
        return f"the edge {'to' if self.sending else 'from'} rank {self.rank}"

    @property
    def device(self) -> Any:
        """The one GPU that has all its pieces, or None."""
        device, *others = self.devices
        return device if device and device.flat and not others else None

    def needs(self, memory: str) -> str | None:
        """Why it is not all in one kind of memory on both ends, if it is not."""
        others = self.memories - {memory}
        return f"some of its pieces are in {min(others)} memory" if others else None


def laid_out(sizes: Iterable[int]) -> tuple[list[int], int]:
    """The offsets of some groups among the packed bytes, and the end of the last."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(rounded_up(end, ALIGNMENT))
        end = offsets[-1] + size
    return offsets, end


def memory_of(devices: set[Device | None]) -> str:
    device, *others = devices or [None]
    return "more than one" if others else device.api if device else "host"
