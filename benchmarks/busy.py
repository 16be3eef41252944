"""A pack with the default threads beside one with a single thread, while every core is busy."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import convertor

from .timing import Call, Row, in_turns, noise

SAMPLE_SECONDS = 0.3  # many of the scheduler's turns
SPIN = "import time\nend = time.time() + 300\nwhile time.time() < end: pass"


def busy(xp: Any) -> Iterator[Row]:
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN]))
            stack.callback(spinner.kill)
        for side in 66, 102, 162, 258:
            array = noise(xp, (side, side, side), "f8")
            for name, view in ("interior", array[1:-1, 1:-1, 1:-1]), ("transpose", array.T):
                pack = partial(convertor.pack, view, convertor.pack(view))
                ways = {"ours": partial(_mean, pack, ""), "1 thread": partial(_mean, pack, "1")}
                yield Row(name, "pack", view.nbytes, in_turns(dict(ways), 15))


def _mean(call: Call, threads: str) -> float:
    with mock.patch.dict(os.environ, CONVERTOR_THREADS=threads):
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SAMPLE_SECONDS:
            call()
            count += 1
    return 1e6 * elapsed / count
