import subprocess
import sys

import numpy as np
import pytest

import convertor
from convertor.memcpy.selection import select
from convertor.messages.parsing import as_region
from convertor.moves.move import Move
from tests.support.places import ROUTES, put

COLUMN = np.arange(12.0).reshape(3, 4)[:, 1]


@pytest.mark.parametrize("route", ROUTES[1:])
def test_the_highest_priority_that_fits_wins(route):
    region = as_region(put(np.zeros(8), route.user)[::2])
    packed = as_region(put(np.zeros(4), route.packed))._first
    assert select(Move(region._layout, region._first, packed, 0, 32, True)).name == route.module


def test_the_environment_overrides(monkeypatch):
    assert "module   host" in convertor.explain(COLUMN)
    monkeypatch.setenv("CONVERTOR_MEMCPY", "numpy, cuda")
    assert "module   numpy" in convertor.explain(COLUMN)
    assert convertor.pack(COLUMN).tobytes() == COLUMN.tobytes()


def test_a_forced_module_never_falls_back(monkeypatch):
    with pytest.raises(ValueError, match="'cuda': it needs device memory"):
        convertor.Convertor(COLUMN, memcpy="cuda").pack(bytearray(24))
    monkeypatch.setenv("CONVERTOR_MEMCPY", "staged")
    with pytest.raises(ValueError, match="'staged'"):
        convertor.pack(COLUMN)
    with pytest.raises(ValueError, match="'staged'"):
        convertor.unpack(np.zeros(3), COLUMN)
    assert convertor.Convertor(COLUMN, memcpy="host").pack(bytearray(24)) == 24


def test_unknown_module():
    with pytest.raises(ValueError, match=r"'dma'.*host, cuda, hip, opencl, staged, numpy"):
        convertor.Convertor(COLUMN, memcpy="dma")
    with pytest.raises(TypeError, match="memcpy"):
        convertor.Convertor(COLUMN, memcpy=3)


def test_host_work_loads_neither_mpi_nor_cupy():
    program = """
import sys, convertor, datatypes as dt
convertor.explain([bytearray(64), 2, dt.vector(2, 1, 2, "f8")]), convertor.pack(b"abc")
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"mpi4py", "cupy", "cuda", "pyopencl"} & set(loaded)


def test_a_module_may_be_named_in_any_case(monkeypatch):
    monkeypatch.setenv("CONVERTOR_MEMCPY", "NumPy")
    assert "module   numpy" in convertor.explain(b"abc")
