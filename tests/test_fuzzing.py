"""Random damage to what is parsed, for FUZZ_SECONDS each (2), from the seed FUZZ_SEED (0)."""

import os
import random
import time

import convertor
import datatypes as dt
from tests.datatypes.test_serial import SAMPLE, sealed

EXTREMES = [
    b"\0",
    b"\xff" * 8,
    b"\xff" * 9 + b"\1",
    b"\xfe" + b"\xff" * 8 + b"\1",
    b"\x80" * 9 + b"\1",
]
TYPES = [
    dt.to_bytes(each)[5:-4]
    for each in [SAMPLE, *SAMPLE._arguments[2], dt.from_numpy("i1,(2,3)f8"), dt.SHORT_INT]
]


def mutants(seeds):
    rng = random.Random(int(os.environ.get("FUZZ_SEED", "0")))
    deadline = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", "2"))
    while time.monotonic() < deadline:
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(data) + 1), rng.choice(seeds)
            start = rng.randrange(len(other))
            pieces = [rng.randbytes(1), bytes([rng.randrange(8)]), rng.choice(EXTREMES), b""]
            piece = rng.choice([*pieces, other[start : start + rng.randint(1, 12)]])
            data[at : at + rng.choice([0, 1, 1, 1, len(piece), 4])] = piece
        yield bytes(data)


def check_type(body):
    try:
        datatype = dt.from_bytes(sealed(b"MPDT\1" + body))
    except ValueError as error:
        assert "damaged" in str(error)
        return
    offset, layout = datatype._placed
    assert layout.size == datatype.size and dt.from_bytes(dt.to_bytes(datatype)) == datatype
    assert offset + layout.reach.low == datatype.true_lb
    assert layout.reach.high - layout.reach.low == datatype.true_extent
    if 0 < datatype.true_extent < 10**6 and datatype.true_lb > -(2**63):
        region = convertor.Region(
            random.Random(0).randbytes(datatype.true_extent), datatype, 1, -datatype.true_lb
        )
        fragments = [bytearray(300), bytearray(300)]
        for module, fragment in zip(["host", "numpy"], fragments, strict=True):
            cursor = convertor.Convertor(region, module)
            cursor.position = max(0, cursor.size - 300)
            cursor.pack(fragment)
        assert fragments[0] == fragments[1]


def test_a_damaged_datatype_is_refused_or_harmless():
    for data in mutants(TYPES):
        try:
            check_type(data)
        except Exception as error:
            error.add_note(f"for {data!r}")
            raise
