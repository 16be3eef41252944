"""What the receiver must know of a message that does not come whole."""

from __future__ import annotations

import struct
from typing import NamedTuple

from .slots import SLOT_BYTES, SLOTS

PROTOCOLS = "pipelined", "shared", "direct"

# Its five numbers, the protocol's, and how many `numbers` follow. The description is the rest.
FIXED = struct.Struct("=5qBI")


class Header(NamedTuple):
    context: int
    tag: int
    nbytes: int
    transfer: int  # its tag on the private communicator
    fragment_bytes: int
    protocol: str = "pipelined"
    numbers: tuple[int, ...] = ()  # shared: the ring's slots. Direct: an `Offer`'s.
    description: bytes = b""  # likewise

    def encoded(self) -> bytes:
        count = len(self.numbers)
        fixed = FIXED.pack(*self[:5], PROTOCOLS.index(self.protocol), count)
        return fixed + struct.pack(f"={count}q", *self.numbers) + self.description

    @classmethod
    def parse(cls, data: bytes | bytearray) -> Header:
        """Whatever it returns keeps a receiver within its buffers, and lets it end."""
        try:
            *fields, protocol, count = FIXED.unpack_from(data)
            numbers = struct.unpack_from(f"={count}q", data, FIXED.size)
            rest = bytes(data[FIXED.size + 8 * count :])
            header = cls._make((*fields, PROTOCOLS[protocol], numbers, rest))
        except (struct.error, IndexError):
            header = None
        if header is None or not header._is_sound():
            raise ValueError(
                f"a peer sent the damaged header {bytes(data[:64])!r}; all ranks must run the same "
                "release of mpi-convertor"
            )
        return header

    def _is_sound(self) -> bool:
        if min(self.tag, self.nbytes, self.transfer - 1, self.fragment_bytes - 1) < 0:
            return False
        if self.protocol == "shared":
            in_window = self.numbers and 0 <= min(self.numbers) <= max(self.numbers) < SLOTS
            return bool(in_window) and self.fragment_bytes <= SLOT_BYTES
        return self.protocol == "pipelined" or bool(self.numbers)
