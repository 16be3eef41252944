"""The tests under mpirun are reported one by one, whatever becomes of their job."""

import shutil
import subprocess
import sys

from tests.support.processes import ROOT

CASES = """
import os, pytest
from mpi4py import MPI

pytestmark, RANK = pytest.mark.ranks(2), MPI.COMM_WORLD.rank

def test_passes():
    assert MPI.COMM_WORLD.size == 2

def test_fails_on_one_rank():
    assert RANK == 0
    MPI.COMM_WORLD.Barrier()

def test_skips():
    pytest.skip("for a reason")

def test_crashes():
    MPI.COMM_WORLD.Barrier()
    os._exit(3) if RANK else MPI.COMM_WORLD.Barrier()

def test_comes_last():
    assert RANK < 2
"""


def test_each_outcome_is_shown(tmp_path):
    for name in "scripts", "tests/support":
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "tests/transports/ranks").mkdir(parents=True)
    (tmp_path / "tests/transports/ranks/on_cases.py").write_text(CASES)
    (tmp_path / "tests/conftest.py").write_text('pytest_plugins = ["tests.support.jobs"]')
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    command = [sys.executable, "-m", "pytest", "-v", "--color=no"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 failed, 2 passed, 1 skipped" in output, output
    assert "assert 1 == 0" in output and "for a reason" in output
    assert "test_crashes[on 2] FAILED" in output
