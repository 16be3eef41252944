"""A message's raw runs, for scatter-gather I/O."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datatypes.layout import Indices
from datatypes.runs import runs_between
from datatypes.value import cached

from ..memory.pointer import lent_bytes
from ..messages.region import Region


class Segments:
    """Consecutive runs of one buffer: `lengths[i]` bytes at `offsets[i]` from its start.

    They hold the `nbytes` packed bytes from `position` on. In host memory they are also a sequence
    of views, as `os.pwritev` and `os.preadv` take.
    """

    def __init__(self, part: Region, start: int, position: int, limit: int) -> None:
        part._first.check()
        offsets, lengths = runs_between(part._layout, start, part.size, limit)
        self._first, self._reach = part._first, part._layout.reach
        self._skip = part._first.address - part._origin
        self.offsets: Indices = offsets + self._skip
        self.lengths: Indices = lengths
        self.position, self.nbytes = position, int(lengths.sum())
        device = part._first.device
        self.address = part._origin if device is None or device.flat else None

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: Any) -> Any:
        return self._views[index]

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        return iter(self._views)

    def __repr__(self) -> str:
        return f"<{len(self)} segment(s) of {self.nbytes} bytes from position {self.position}>"

    @cached
    def _views(self) -> list[NDArray[np.uint8]]:
        if self._first.device:
            raise BufferError(
                f"segments in {self._first.place} are no host buffers; use offsets and lengths"
            )
        low, high, _, _ = self._reach
        memory, begins = lent_bytes(self._first + low, high - low), self.offsets - self._skip - low
        ends = begins + self.lengths
        return [
            memory[begin:end] for begin, end in zip(begins.tolist(), ends.tolist(), strict=True)
        ]
