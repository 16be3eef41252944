"""The kernel that moves several pieces in one launch. Nothing here needs a device."""

from functools import cache
from typing import Any

from ..kernels.source import PAIRED, Shape, assembled, defines, text
from ..kernels.target import Target
from .arithmetic import Computation


def batch_source(
    dialect: str, shape: Shape, word: int, room: int, computation: Computation | None = None
) -> str:
    by_element = text("elements.h") + computation.paired().source if computation else ""
    body = defines(batch_bytes=room) + by_element + text("batch.cuh", __package__)
    return assembled(dialect, shape, PAIRED[word], body)


@cache  # bounded, since shapes are few
def batch_kernel(
    shape: Shape, word: int, room: int, computation: Computation | None, device: Target
) -> tuple[Any, int, int]:
    """The function, the threads of a block, and the words that a block moves."""
    kernel = PAIRED[word]
    function = device.kernel(batch_source, shape, word, room, computation)
    return function, kernel.threads, kernel.threads * kernel.words
