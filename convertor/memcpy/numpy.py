"""The reference: ask the layout where each word is, and let NumPy fetch it."""

import math

import numpy as np

from ..memory.in_flight import DONE, Completion
from ..memory.pointer import host_bytes
from ..moves.move import Module, Move

WORDS_AT_ONCE = 1 << 16  # bounds the memory that the offsets take


class NumPy(Module):
    def refusal(self, move: Move) -> str | None:
        return None if move.on_host else "it serves host memory only"

    def start(self, move: Move) -> Completion:
        low, high, grain, _ = move.layout.reach
        word = math.gcd(8, grain, move.start, move.nbytes)
        user = host_bytes(move.user + low, high - low).view(f"u{word}")
        packed = host_bytes(move.packed, move.nbytes).view(f"u{word}")
        for first in range(0, len(packed), WORDS_AT_ONCE):
            batch = packed[first : first + WORDS_AT_ONCE]
            positions = move.start + word * np.arange(first, first + len(batch))
            words = (move.layout.locate(positions) - low) // word
            if move.packing:
                batch[:] = user[words]
            else:
                user[words] = batch
        return DONE

    def describe(self, move: Move) -> str:
        return "NumPy indexing, word by word"
