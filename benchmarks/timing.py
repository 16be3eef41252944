"""Median times in microseconds. Contenders take turns, so that drift hits them all alike."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

Call = Callable[[], object]
Sampler = Callable[[], float]

SAMPLE_SECONDS = 0.01
ROUNDS = 7
GPU_ROUNDS = 25

OPERATIONS = ("pack", "unpack")
CONTIGUOUS = "contiguous copy"
THREADS = {"ours, 1 thread": 1, "ours, 2 threads": 2}


class Row(NamedTuple):
    """One comparison. Names that begin with "ours" are ours; others but CONTIGUOUS are peers."""

    case: str
    operation: str
    nbytes: int
    times: dict[str, float]
    note: str = ""

    def speedups(self) -> dict[str, float]:
        """The speed of each of ours over the best peer's, or else over a contiguous copy's."""
        ours = {name: time for name, time in self.times.items() if name.startswith("ours")}
        peers = [time for name, time in self.times.items() if name not in (*ours, CONTIGUOUS)]
        best = min(peers, default=self.times.get(CONTIGUOUS))
        return {name: best / time for name, time in ours.items() if best}


def noise(xp: ModuleType, shape: tuple[int, ...], dtype: Any) -> Any:
    """Random values with no NaN among them. Zeros would hide mistakes, and may run faster."""
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.random.default_rng(0).integers(1, 64, min(nbytes, 1_000_003), np.uint8)
    whole, rest = divmod(nbytes, len(block))
    array = xp.empty(nbytes, np.uint8)
    array[rest:].reshape(whole, -1)[...] = xp.asarray(block)
    array[:rest] = xp.asarray(block[:rest])
    return array.view(dtype).reshape(shape)


def sample(call: Call) -> float:
    """The wall time of a call, with the caches as a call just before has left them."""
    start = time.perf_counter()
    call()
    repeats = 1 + int(SAMPLE_SECONDS / max(time.perf_counter() - start, 1e-5))
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return 1e6 * (time.perf_counter() - start) / repeats


def sample_on_threads(call: Call, threads: int) -> float:
    with mock.patch.dict(os.environ, CONVERTOR_THREADS=str(threads)):
        return sample(call)


def in_turns(samplers: dict[str, Sampler], rounds: int = ROUNDS) -> dict[str, float]:
    samples = [[sampler() for sampler in samplers.values()] for _ in range(rounds)]
    return dict(zip(samplers, map(statistics.median, zip(*samples, strict=True)), strict=True))


def wall_times(calls: dict[str, Call], rounds: int = ROUNDS) -> dict[str, float]:
    return in_turns({name: partial(sample, call) for name, call in calls.items()}, rounds)


def host_times(
    calls: dict[str, Call], others: dict[str, Sampler] | None = None, rounds: int = ROUNDS
) -> dict[str, float]:
    """Wall times, with "ours" on each number of THREADS."""
    samplers: dict[str, Sampler] = {}
    for name, call in calls.items():
        if name == "ours":
            samplers |= {key: partial(sample_on_threads, call, n) for key, n in THREADS.items()}
        else:
            samplers[name] = partial(sample, call)
    return in_turns(samplers | (others or {}), rounds)


def device_times(cupy: ModuleType, calls: dict[str, Call]) -> dict[str, float]:
    """Times between CUDA events. The fill before each call flushes L2 and hides the launch."""
    flush = cupy.empty(1 << 30, np.uint8)
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()

    def timed(call: Call) -> float:
        flush.data.memset_async(1, flush.nbytes)
        start.record()
        call()
        stop.record()
        stop.synchronize()
        return float(1e3 * cupy.cuda.get_elapsed_time(start, stop))

    return in_turns({name: partial(timed, call) for name, call in calls.items()}, GPU_ROUNDS)


def finished(xp: ModuleType, call: Call) -> Call:
    """`call`, and then a wait for the device, if there is one."""
    if xp is np:
        return call
    wait = xp.cuda.get_current_stream().synchronize
    return lambda: (call(), wait())
