"""Runs a section on ranks of this machine: `python -m benchmarks.ranks MODULE LIBRARY`."""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .timing import Call, Row


def on_ranks(count: int, module: str, xp: Any) -> Iterator[Row]:
    """The rows that the first rank gets from the module's `rows(xp)`."""
    launcher = Path(__file__).parents[1] / "scripts/mpirun.py"
    command = [sys.executable, str(launcher), str(count), "-m", __name__, module, xp.__name__]
    # `os.environ` lacks the variables that our own MPI has set, which would confuse a new job.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ) as job:
        assert job.stdout
        lines = (line.lstrip("\0") for line in job.stdout)  # Open MPI ends a warning with one
        yield from (Row(*json.loads(line)) for line in lines if line.startswith('["'))
    if job.returncode:
        raise SystemExit(f"{module} failed on {count} rank(s)")


def timed(xp: Any, step: Call, repeats: int) -> float:
    """The microseconds that a step takes on the slowest rank."""
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    if xp.__name__ == "cupy":
        xp.cuda.get_current_stream().synchronize()
    return 1e6 * MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / repeats


def main(module: str, library: str) -> None:
    xp = importlib.import_module(library)
    xp.zeros(1)  # a CUDA context must exist before MPI starts
    for row in importlib.import_module(module).rows(xp):
        if sys.modules["mpi4py.MPI"].COMM_WORLD.rank == 0:
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
