"""A datatype's description as bytes. The manual gives the format.

Nothing that is compiled is stored. Reading calls the constructors, with all their checks.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import constructors as c
from . import grids
from .coercion import DatatypeLike, as_datatype
from .datatype import Datatype, members_first
from .primitives import PREDEFINED

MAGIC, VERSION = b"MPDT", 1
CONSTRUCTORS: dict[str, Callable[..., Datatype]] = {
    each.__name__: each
    for each in (
        *(c.contiguous, c.vector, c.hvector, c.indexed, c.hindexed, c.indexed_block),
        *(c.hindexed_block, c.struct, grids.subarray, grids.darray, c.resized),
    )
}
WIDTHS = 1, 2, 4, 8


def to_bytes(datatype: DatatypeLike) -> bytes:
    """Compact bytes that `from_bytes` reads, on any machine and in any later release."""
    numbers: dict[Datatype, int] = {}  # a member that recurs is stored once
    data = bytearray([*MAGIC, VERSION])

    def encoded(value: object) -> bytes:
        match value:
            case Datatype():
                return b"t" + _varint(numbers[value])
            case tuple():
                return b"(" + _varint(len(value)) + b"".join(map(encoded, value))
            case np.ndarray():
                return b"[" + _table(value)
            case str():
                return b"s" + _varint(len(value)) + value.encode("ascii")
            case int():
                return b"i" + _varint(_zigzag(value))
        return b"n"

    for each in members_first(as_datatype(datatype, "datatype")):
        if each not in numbers:
            data.extend(encoded((each._name, *each._arguments)))
            numbers[each] = len(numbers)
    return bytes(data + _checksum(data))


def from_bytes(data: Any) -> Datatype:
    """The datatype that `to_bytes` stored. Damaged bytes are a ValueError."""
    try:
        data = bytes(memoryview(data))
    except TypeError:
        raise TypeError(f"data must be bytes or a buffer, got {type(data).__name__}") from None
    if not data.startswith(MAGIC):
        raise ValueError(f"data is no stored datatype: it begins with {data[:4]!r}, not {MAGIC!r}")
    if len(data) > len(MAGIC) and (version := data[len(MAGIC)]) != VERSION:
        raise ValueError(
            f"the stored datatype has format version {version}, and this release reads "
            f"{VERSION}: it is damaged, or from a later release"
        )
    if _checksum(data[:-4]) != data[-4:]:
        raise ValueError("the stored datatype is damaged or cut short: its checksum is wrong")
    try:
        return _Reader(data[len(MAGIC) + 1 : -4]).datatype()
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise ValueError(f"the stored datatype is damaged: {error}") from error


class _Reader:
    def __init__(self, body: bytes) -> None:
        self._rest = memoryview(body)
        self._types: list[Datatype] = []

    def datatype(self) -> Datatype:
        while self._rest or not self._types:
            name, *arguments = self._value(depth=2)
            if name not in (CONSTRUCTORS if arguments else PREDEFINED):
                raise ValueError(f"{name!r} is no {'constructor' if arguments else 'basic type'}")
            self._types.append(CONSTRUCTORS[name](*arguments) if arguments else PREDEFINED[name])
        return self._types[-1]

    def _value(self, depth: int) -> Any:
        match bytes(self._take(1)):
            case b"t":
                return self._types[self._varint()]
            case b"(" if depth:
                return tuple([self._value(depth - 1) for _ in range(self._varint())])
            case b"[":
                count, first, width = self._varint(), self._signed(), self._varint()
                if width not in WIDTHS:
                    raise ValueError(f"a table cannot have steps of {width} bytes")
                steps = np.frombuffer(self._take(count * width), f"<i{width}")
                return np.cumsum(steps, dtype=np.int64) + first
            case b"s":
                return str(self._take(self._varint()), "ascii")
            case b"i":
                return self._signed()
            case b"n":
                return None
            case tag:
                raise ValueError(f"no value can begin with {tag!r} here")

    def _signed(self) -> int:
        number = self._varint()
        return (number >> 1) ^ -(number & 1)

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            (byte,) = self._take(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number has more than 64 bits")

    def _take(self, nbytes: int) -> memoryview:
        if nbytes > len(self._rest):
            raise ValueError("it ends too soon")
        taken, self._rest = self._rest[:nbytes], self._rest[nbytes:]
        return taken


def _table(values: np.ndarray[Any, Any]) -> bytes:
    first = int(values[0]) if len(values) else 0
    steps = np.diff(values, prepend=first)  # which may wrap, as their sum does when it is read
    largest = max(steps.max(initial=0), ~steps.min(initial=0))
    width = next(width for width in WIDTHS if largest < 2 ** (8 * width - 1))
    header = b"".join(map(_varint, (len(values), _zigzag(first), width)))
    return header + steps.astype(f"<i{width}").tobytes()


def _zigzag(number: int) -> int:
    return (number << 1) ^ (number >> 63)


def _varint(number: int) -> bytes:
    def septets(rest: int) -> Iterator[int]:
        while rest >= 0x80:
            yield 0x80 | (rest & 0x7F)
            rest >>= 7
        yield rest

    return bytes(septets(number))


def _checksum(data: bytes | bytearray) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
