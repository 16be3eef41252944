"""Each kind of number in external32, and its conversion with NumPy."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datatypes import Datatype, contiguous
from datatypes.numpy_types import converted, from_scalar
from datatypes.primitives import DTYPES, PREDEFINED

Bytes = NDArray[np.uint8]

# The integers that have a width of their own in external32, and whether they are signed.
RESIZED = {"LONG": (4, True), "UNSIGNED_LONG": (4, False), "WCHAR": (2, False), "AINT": (8, True)}
SWAPPED = "SWAPPED_"  # before the name of a basic type

X87_FRACTION, QUAD_FRACTION = 63, 112
DROPPED = QUAD_FRACTION - X87_FRACTION
INFINITE = 0x7FFF  # the exponent, which the two formats have in common


class Codec(NamedTuple):
    """A number's widths. One that keeps its width only has its bytes reversed, whatever it is."""

    native: int
    external: int
    signed: bool = False
    swapped: bool = False  # its bytes lie in memory in the other order than the machine's

    @property
    def is_plain(self) -> bool:
        """Whether it is a native integer to a kernel or a loop, whatever else it may be."""
        return not (self.is_long_double or self.swapped)

    @property
    def is_long_double(self) -> bool:
        return self.external == 16


def as_converted(item: Datatype | np.dtype[Any]) -> Datatype:
    """An item's datatype, where swapped elements are bytes only if those are external32."""
    return item if isinstance(item, Datatype) else _from_dtype(item)


@lru_cache(maxsize=256)
def _from_dtype(dtype: np.dtype[Any]) -> Datatype:
    return converted(dtype, _from_scalar, {})


def _from_scalar(dtype: np.dtype[Any]) -> Datatype:
    if dtype.isnative or dtype.char not in "UgG":
        return from_scalar(dtype)
    unit = PREDEFINED[next(iter(from_scalar(dtype.newbyteorder())._elements))]
    swapped = Datatype(SWAPPED + unit._name, (), unit._bounds, unit._placed)
    return contiguous(dtype.itemsize // unit.size, swapped)


@cache
def codec_of(element: str) -> tuple[Codec, int]:
    """The codec of a basic type, and how many numbers an element has."""
    if element.startswith(SWAPPED):
        codec, numbers = codec_of(element.removeprefix(SWAPPED))
        return codec._replace(swapped=True), numbers
    dtype = DTYPES[element]
    numbers = 2 if dtype.kind == "c" else 1
    native = dtype.itemsize // numbers
    if dtype.char in "gG" and (native != 16 or _fraction() not in (X87_FRACTION, QUAD_FRACTION)):
        raise TypeError(f"external32 is not supported for this platform's {element}")
    external, signed = RESIZED.get(element, (native, False))
    return Codec(native, external, signed and external != native), numbers


def encode(codec: Codec, native: Bytes, external: Bytes, *, checked: bool = True) -> None:
    native = _reversed(codec, native) if codec.swapped else native
    if codec.is_long_double:
        return _encode_long_doubles(native, external)
    values, encoded = _as_integers(codec, native, external)
    if checked and codec.external < codec.native:
        room = np.iinfo(encoded.dtype)
        for value in int(values.min()), int(values.max()):
            if not room.min <= value <= room.max:
                raise OverflowError(
                    f"{value} does not fit in external32, where a C long has 4 bytes and a wide "
                    "character 2"
                )
    np.copyto(encoded, values, casting="unsafe")


def decode(codec: Codec, native: Bytes, external: Bytes) -> None:
    if codec.is_long_double:
        _decode_long_doubles(native, external)
    else:
        np.copyto(*_as_integers(codec, native, external), casting="unsafe")
    if codec.swapped:
        native[:] = _reversed(codec, native)


def _reversed(codec: Codec, native: Bytes) -> Bytes:
    return native.reshape(-1, codec.native)[:, ::-1].ravel()


def _as_integers(codec: Codec, native: Bytes, external: Bytes) -> tuple[Bytes, Bytes]:
    kind = "i" if codec.signed else "u"
    return native.view(f"{kind}{codec.native}"), external.view(f">{kind}{codec.external}")


@cache
def _fraction() -> int:
    return int(np.finfo(np.longdouble).nmant)


def _encode_long_doubles(native: Bytes, external: Bytes) -> None:
    (low, high), quads = native.view("u8").reshape(-1, 2).T, external.view(">u8").reshape(-1, 2)
    if _fraction() == X87_FRACTION:  # it spells out the leading 1, which binary128 implies
        low, high = low << DROPPED, high << 48 | low << 1 >> 16
    quads[:, 0], quads[:, 1] = high, low


def _decode_long_doubles(native: Bytes, external: Bytes) -> None:
    (high, low), values = external.view(">u8").reshape(-1, 2).T, native.view("u8").reshape(-1, 2)
    if _fraction() == X87_FRACTION:
        top, fraction = high >> 48, high << 16 >> 1 | low >> DROPPED
        dropped, exponent = low << (64 - DROPPED), top & INFINITE
        if dropped.any():
            # To the nearest, and a tie to the even; but never up to infinity.
            largest = (exponent == INFINITE - 1) & (fraction == 2**X87_FRACTION - 1)
            fraction += ((dropped | fraction & 1) > 2**63) & (exponent != INFINITE) & ~largest
            top += fraction >> X87_FRACTION
            fraction[(exponent == INFINITE) & (fraction == 0) & (dropped != 0)] = 2**62  # a NaN
        low, high = fraction | np.minimum(top & INFINITE, 1) << X87_FRACTION, top
    values[:, 0], values[:, 1] = low, high
