"""Runs a section on ranks of this machine: `python -m benchmarks.ranks MODULE LIBRARY`."""

import importlib
import json
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .timing import Call, Row, in_turns

SCRIPTS = Path(__file__).parents[1] / "scripts"
TWO_HOSTS = {
    "MPIRUN": str(SCRIPTS / "two-hosts"),
    "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
}
SAMPLE_MICROSECONDS = 8000


def has_two_hosts() -> bool:
    command = [TWO_HOSTS["MPIRUN"], "-n", "2", "true"]
    return not subprocess.run(command, env=os.environ | TWO_HOSTS, timeout=60).returncode


def on_ranks(
    count: int, module: str, xp: Any, variables: Any = (), side_by_side: bool = False
) -> Iterator[Row]:
    """The rows that the first rank gets from the module's `rows(xp)`.

    Ranks that share a GPU take turns on it, unless they run `side_by_side`.
    """
    launcher = SCRIPTS / "mpirun.py"
    command = [sys.executable, str(launcher), str(count), "-m", __name__, module, xp.__name__]
    if side_by_side and xp.__name__ == "cupy":
        command.insert(0, str(SCRIPTS / "side-by-side"))
    # `os.environ` lacks the variables that our own MPI has set, which would confuse a new job.
    environment = os.environ | dict(variables)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as job:
        assert job.stdout
        lines = (line.lstrip("\0") for line in job.stdout)  # Open MPI ends a warning with one
        yield from (Row(*json.loads(line)) for line in lines if line.startswith('["'))
    if job.returncode:
        raise SystemExit(f"{module} failed on {count} rank(s)")


def agreeing(steps: dict[str, Call], result: Any, start: Any) -> dict[str, Call]:
    """The steps, once each has left the same in an array that it found as `start`."""
    first = None
    for name, step in steps.items():
        result[...] = start
        step()
        first = result.copy() if first is None else first
        if (result != first).any() or (result == start).all():
            sys.exit(f"wrong bytes from {name!r}")
    return steps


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


def steps_in_turns(xp: Any, steps: dict[str, Call], rounds: int = 15) -> dict[str, float]:
    samplers = {}
    for name, step in steps.items():
        step()  # which may make a plan, and would then leave too few repeats
        repeats = min(max(int(SAMPLE_MICROSECONDS / timed(xp, step, 3)), 3), 2000)
        samplers[name] = partial(timed, xp, step, repeats)
    return in_turns(dict(samplers), rounds)


def main(module: str, library: str) -> None:
    xp = importlib.import_module(library)
    xp.zeros(1)  # a CUDA context must exist before MPI starts
    for row in importlib.import_module(module).rows(xp):
        if sys.modules["mpi4py.MPI"].COMM_WORLD.rank == 0:
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
