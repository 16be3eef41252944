"""Device memory that another process on the node reads and writes where it lies."""

from __future__ import annotations

import secrets
from typing import Any

from datatypes.axes import axes_of
from datatypes.layout import run_divisor
from datatypes.primitives import DTYPES

from .memcpy import gpus
from .memory.array import Array
from .memory.pool import scratch
from .messages.parsing import as_region
from .messages.recipes import strided
from .messages.region import Region
from .packing.calls import pack
from .packing.copying import copy
from .sharing import mapped, share

# The exports that have been pickled, which another process may be using.
_published: dict[bytes, Export] = {}


class Export:
    """A handle for `attach`. Once it has been pickled, its memory lives until `close`."""

    def __init__(
        self, secret: bytes, descriptions: list[bytes], owned: tuple[Region, Region] | None = None
    ) -> None:
        # The second region is a seal, which holds the secret for as long as the export is open.
        self._secret, self._descriptions, self._owned = secret, descriptions, owned

    def close(self) -> None:
        """In the exporting process, end the export. The others must have finished with it."""
        original = _published.pop(self._secret, self)
        owned, original._owned = original._owned, None
        if owned:
            copy(owned[1], bytes(len(self._secret)))

    def __enter__(self) -> Export:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._owned:
            _published[self._secret] = self
        return Export, (self._secret, self._descriptions)


class Attached(Region):
    """A region over exported memory, which stays mapped for as long as this or its array lives."""

    __slots__ = ()

    @property
    def array(self) -> Any:
        """The memory as a CuPy array, if its elements are evenly spaced."""
        view = _as_strided(self)
        if view is None:
            raise BufferError(f"{self!r} is not strided, so it is no array; use `copy` on it")
        return gpus.current_cuda().array(view)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if _as_strided(self) is None:
            raise AttributeError(f"{self!r} is not strided, so it is no array")
        interface: dict[str, Any] = self.array.__cuda_array_interface__
        return interface | {"data": (interface["data"][0], self._first.readonly)}


class Marker:
    """This point in a stream. Pickle it to another process on the node, which can wait for it."""

    def __init__(self, stream: Any = None) -> None:
        self._event = gpus.current_cuda().mark(stream)

    def wait(self, stream: Any = None) -> None:
        """Make later work on `stream` wait for all that came before. The host goes on."""
        gpus.current_cuda().wait_for_mark(self._event, stream)


def export(message: Any) -> Export:
    """A small picklable handle, by which another process can `attach` to a CUDA message."""
    region, secret = as_region(message), secrets.token_bytes(16)
    device = region._first.device
    if device is None or device.api != "cuda" or not region.size:
        raise BufferError(f"only bytes in CUDA device memory can be exported, got {region!r}")
    seal = Region._contiguous(scratch(device, len(secret)), len(secret))
    shared = [share(region), share(seal)]
    if None in shared:
        raise BufferError(
            f"{region!r} cannot be exported: CUDA shares no managed, attached, cudaMallocAsync or "
            "virtual memory. Allocate it with CuPy's default pool, or with cudaMalloc"
        )
    copy(seal, secret)
    return Export(secret, [each.description for each in shared if each], (region, seal))


def attach(handle: Export) -> Attached:
    """The region that `handle` was exported from, on the current device."""
    if not isinstance(handle, Export):
        raise TypeError(f"handle must be what `export` returned, got {type(handle).__name__}")
    # CUDA will not map a process's own memory.
    region, seal = _published.get(handle._secret, handle)._owned or (
        mapped(description, gpus.current_cuda()) for description in handle._descriptions
    )
    if (
        region is None
        or seal is None
        or pack(seal, bytearray(seal.size)).tobytes() != handle._secret
    ):
        raise BufferError(
            "cannot attach: the export has been closed, its process has ended or is on another "
            "node, or this device cannot reach its memory"
        )
    return region._as(Attached)


def _as_strided(region: Region) -> Array | None:
    if not region._parts and region._recipe[0] is strided:
        return Array(region._made_from()[0], *region._recipe[1:])
    dtype = DTYPES.get(region._element or "")
    if dtype is None or region._parts or run_divisor(region._layout) % dtype.itemsize:
        return None
    if (axes := axes_of(region._layout, dtype.itemsize)) is None:
        return None
    shape, strides = zip(*axes[: -1 if len(axes) > 1 and axes[-1][0] == 1 else None], strict=True)
    return Array(region._first, shape, strides, dtype)
