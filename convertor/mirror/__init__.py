"""A device array that the host reads and writes too, and the strategies that keep it coherent."""

from .blocks import Blocks, Counters
from .strategies import Batch, Lazy, Mapped, Rolling, Strategy

__all__ = ["Batch", "Blocks", "Counters", "Lazy", "Mapped", "Rolling", "Strategy"]
