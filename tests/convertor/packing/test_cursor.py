import numpy as np
import pytest

import convertor
from tests.support.processes import python


@pytest.fixture
def cursor():
    return convertor.Convertor(np.frombuffer(b"a.b.c.d.e.", "S1")[::2])


def test_fragments_advance_and_stop_at_the_end(cursor):
    out = bytearray(b"___")
    assert (cursor.pack(out), cursor.position, out) == (3, 3, b"abc")
    assert (cursor.pack(out), cursor.position, out) == (2, 5, b"dec")
    assert (cursor.pack(out), cursor.position, out) == (0, 5, b"dec")


def test_a_clone_has_its_own_position(cursor):
    cursor.position = 2
    clone, out = cursor.clone(), bytearray(2)
    clone.pack(out)
    assert (out, clone.position, cursor.position) == (b"cd", 4, 2)


@pytest.mark.parametrize(
    ("position", "error"), [(-1, ValueError), (6, ValueError), (1.0, TypeError)]
)
def test_bad_position(cursor, position, error):
    with pytest.raises(error, match=f"position.*{position}"):
        cursor.position = position
    assert cursor.position == 0


def test_a_refused_fragment_leaves_the_position(cursor):
    with pytest.raises(BufferError, match="writable"):
        cursor.pack(b"abc")
    with pytest.raises(BufferError, match="read-only"):
        cursor.iunpack(b"abc")
    assert cursor.position == 0


def test_threads_that_share_a_position_are_refused():
    program = """
import concurrent.futures, ctypes, convertor

class Slow(convertor.memcpy.Copier):
    name, priority = "slow", 99

    def copy(self, target, source, nbytes):
        with concurrent.futures.ThreadPoolExecutor() as other:
            print(other.submit(cursor.pack, bytearray(2)).exception())
        ctypes.memmove(target, source, nbytes)

convertor.memcpy.register(Slow)
cursor = convertor.Convertor(b"abcd")
print(cursor.pack(out := bytearray(2)), cursor.position, out.decode())
"""
    assert python(program).endswith("give each thread a clone()\n2 2 ab\n")
