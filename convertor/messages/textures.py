"""CUDA arrays, which lie behind textures and surfaces. They have no addresses."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datatypes.arguments import integer
from datatypes.layout import Run

from ..memcpy import gpus
from ..memory.array import contiguous
from ..memory.pointer import Pointer
from ..moves.move import Move
from .arrays import as_array
from .recipes import strided
from .region import Region

KINDS = dict(enumerate("iuf"))  # by cudaChannelFormatKind


@dataclass(frozen=True, repr=False)
class Box:
    """Some elements of a CUDA array, in C order."""

    _array: Any
    _ranges: tuple[range, ...]  # for those of depth, height and width that it has
    _channels: int
    _dtype: np.dtype[Any]  # of one channel

    @property
    def _itemsize(self) -> int:
        return self._channels * self._dtype.itemsize

    @property
    def size(self) -> int:
        """The number of bytes."""
        return math.prod(map(len, self._ranges)) * self._itemsize

    def __repr__(self) -> str:
        shape = tuple(map(len, self._ranges))
        return f"<a CUDA array's box of shape {shape}, with {self._itemsize} bytes to an element>"

    def _as_region(self) -> Region:
        """An array of its shape and elements, with no memory, for another to be checked against."""
        like = contiguous(Pointer(None, 0), (*map(len, self._ranges), self._channels), self._dtype)
        return Region._of(like.pointer, (strided, *like[1:]), self._dtype)

    def _reaches(self, other: Region) -> bool:
        first, gpu = other._first, gpus.current_cuda()
        if not isinstance(other._layout, Run) or first.device:
            return isinstance(other._layout, Run) and first.device is gpu
        return gpu.reaches(Move.contiguous(Pointer(None, 0, gpu), first, other.size, None))

    def _bounce_buffer(self) -> Region:
        """From CuPy's pool, which gives the next copy the same block while this one is queued."""
        memory = gpus.current_cuda().empty(self.size, Pointer(None, 0), None)
        pointer = as_array(memory, "a buffer").pointer
        pointer.producer = "temporary"
        return Region._contiguous(pointer, self.size)

    def _move(self, packed: Pointer, packing: bool, stream: Any) -> None:
        packed.check(packing)
        gpu = gpus.current_cuda()
        gpu.move_box(self._array, self._ranges, self._itemsize, packed, packing, stream)


def box(array: Any, where: Any) -> Box:
    """A part of a CUDA array, for `copy`. `where` indexes it as (depth, height, width), as far as
    it has those, by integers and slices without a step: `box(array, numpy.s_[2:6, :])`.
    """
    whole = as_box(array)
    if whole is None:
        raise TypeError(
            f"array must be a CUDAarray, or a texture or surface over one, got "
            f"{type(array).__name__}; slice any other array itself"
        )
    indices, rank = list(where) if isinstance(where, tuple) else [where], len(whole._ranges)
    at = next((i for i, index in enumerate(indices) if index is Ellipsis), len(indices))
    del indices[at : at + 1]
    if len(indices) > rank:
        raise IndexError(f"where has {len(indices)} indices, too many for {whole!r}")
    indices[at:at] = [slice(None)] * (rank - len(indices))
    return replace(whole, _ranges=tuple(map(_chosen, whole._ranges, indices)))


def as_box(source: Any) -> Box | None:
    """None for anything that is no CUDA array."""
    if isinstance(source, Box):
        return source
    if type(source).__module__ != "cupy.cuda.texture":
        return None
    array = source.ResDesc.cuArr if hasattr(source, "ResDesc") else source
    if not isinstance(array, sys.modules["cupy.cuda.texture"].CUDAarray):
        raise TypeError(
            f"this {type(source).__name__} has no CUDA array; pass the memory behind it"
        )
    bits = array.desc.get_channel_format()
    extents = filter(None, (array.depth, array.height, array.width))
    channels, width = sum(bits[channel] > 0 for channel in "xyzw"), bits["x"] // 8
    if bits["f"] not in KINDS:  # only its bytes are known
        channels, width = channels * width, 1
    dtype = np.dtype(f"{KINDS.get(bits['f'], 'u')}{width}")
    return Box(array, tuple(map(range, extents)), channels, dtype)


def _chosen(axis: range, index: Any) -> range:
    if isinstance(index, slice):
        if axis[index].step != 1:
            raise ValueError(f"a box has no steps, got {index}")
        return axis[index]
    if not -len(axis) <= (index := integer("each index of where", index)) < len(axis):
        raise IndexError(f"index {index} is out of range for an axis of length {len(axis)}")
    return range(axis[index], axis[index] + 1)
