"""MPI_Pack of a second MPI library. It needs a process of its own, which takes turns with ours."""

import json
import os
import shlex
import subprocess
import sys
from functools import lru_cache

import numpy as np
from mpi4py import MPI

from .case import Case
from .layouts import LAYOUTS
from .timing import sample
from .variants import SHAPES, SWEEP


class OtherMPI:
    def __init__(self, python: str) -> None:
        # `os.environ` lacks the variables that our own MPI has set, which would confuse another.
        self._process = subprocess.Popen(
            [*shlex.split(python), "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ,
        )
        self.name = self._answer()

    def sample(self, layout: str, operation: int) -> float:
        print(json.dumps([layout, operation]), file=self._process.stdin, flush=True)
        return float(self._answer())

    def _answer(self) -> str:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return line.strip()
        raise SystemExit(f"the other MPI has stopped: {self._process.args}")


@lru_cache(maxsize=1)
def _checked(name: str) -> Case:
    case = Case(np, next(each for each in LAYOUTS + SHAPES + SWEEP if each.name == name))
    case.check(MPI.get_vendor()[0], *case.mpi)
    return case


if __name__ == "__main__":
    print(MPI.get_vendor()[0], flush=True)
    for name, operation in map(json.loads, sys.stdin):
        print(sample(_checked(name).mpi[operation]), flush=True)
