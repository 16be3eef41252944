"""One layout, ready to be checked and timed."""

import time
from functools import partial
from types import ModuleType

import numpy as np
from mpi4py import MPI

import convertor

from .layouts import Layout
from .timing import Call, noise


class Case:
    """A layout's arrays, and each contender's pack and unpack."""

    def __init__(self, xp: ModuleType, layout: Layout) -> None:
        self.xp, self.layout = xp, layout
        self.array = array = noise(xp, *layout.base)
        item = layout.datatype(MPI)
        self.region = region = convertor.Region(array, item, layout.count)
        self.packed = packed = xp.empty(region.size // array.itemsize, array.dtype)

        pack, unpack = layout.by_hand(xp)
        self.by_hand = partial(pack, array, packed), partial(unpack, array, packed)
        self.ours = (
            partial(convertor.pack, region, packed),
            partial(convertor.unpack, packed, region),
        )
        # mpi4py's Pack takes its count from the buffer's length, so one item spans the buffer.
        self.whole = item.Create_contiguous(layout.count).Create_resized(0, array.nbytes).Commit()
        self.mpi = (
            partial(self.whole.Pack, array, packed, 0, MPI.COMM_SELF),
            partial(self.whole.Unpack, packed, 0, array, MPI.COMM_SELF),
        )

    def check(self, name: str, pack: Call, unpack: Call) -> tuple[float, float]:
        """Stop unless both move the bytes that the array code moves. Returns their wall times."""
        self.by_hand[0]()
        wanted = self.packed.copy()
        self.packed.fill(0)
        packing = self._timed(pack)
        right = self.xp.array_equal(self.packed, wanted)

        original = self.array.copy()
        self.packed.fill(0)
        self.by_hand[1]()
        self.packed[...] = wanted
        unpacking = self._timed(unpack)
        if not (right and self.xp.array_equal(self.array, original)):
            raise SystemExit(f"{name} moves the wrong bytes for {self.layout.name}")
        return packing, unpacking

    def contiguous_copy(self) -> Call:
        source, target = self.packed.copy(), self.packed.copy()
        return partial(self.xp.copyto, target, source)

    def _timed(self, call: Call) -> float:
        if self.xp is not np:
            self.xp.cuda.Device().synchronize()
        start = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - start)
