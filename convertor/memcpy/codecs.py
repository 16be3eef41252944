"""Each kind of number in external32, and its conversion with NumPy."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datatypes.primitives import DTYPES

Bytes = NDArray[np.uint8]

# The integers that have a width of their own in external32, and whether they are signed.
RESIZED = {"LONG": (4, True), "UNSIGNED_LONG": (4, False), "WCHAR": (2, False), "AINT": (8, True)}

X87_FRACTION, QUAD_FRACTION = 63, 112
DROPPED = QUAD_FRACTION - X87_FRACTION
INFINITE = 0x7FFF  # the exponent, which the two formats have in common


class Codec(NamedTuple):
    """A number's widths. One that keeps its width only has its bytes reversed, whatever it is."""

    native: int
    external: int
    signed: bool = False

    @property
    def is_long_double(self) -> bool:
        return self.external == 16


@cache
def codec_of(element: str) -> tuple[Codec, int]:
    """The codec of a basic type, and how many numbers an element has."""
    dtype = DTYPES[element]
    numbers = 2 if dtype.kind == "c" else 1
    native = dtype.itemsize // numbers
    if dtype.char in "gG" and (native != 16 or _fraction() not in (X87_FRACTION, QUAD_FRACTION)):
        raise TypeError(f"external32 is not supported for this platform's {element}")
    external, signed = RESIZED.get(element, (native, False))
    return Codec(native, external, signed and external != native), numbers


def encode(codec: Codec, native: Bytes, external: Bytes, *, checked: bool = True) -> None:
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
        return _decode_long_doubles(native, external)
    np.copyto(*_as_integers(codec, native, external), casting="unsafe")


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
