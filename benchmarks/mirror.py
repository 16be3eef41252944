"""One step of each access pattern on 1 GiB, under each strategy and with `get` and `set`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from convertor import Mirror

from .timing import Row, finished, in_turns, wall_times

N = 1 << 27
CLUSTERS = [np.s_[at : at + N // 1600] for at in range(12_345, N, N // 16)]  # 1% in all
CHUNK = np.arange(float(1 << 21))


def hand_over(m: Any) -> None:
    with m.device("rw"):
        pass
    with m.host("rw"):
        pass


def dense(m: Any) -> None:
    for section in m.device, m.host:
        with section("rw") as u:
            u += 1


def sparse(m: Any) -> None:
    device_pass(m)
    for where in CLUSTERS:
        with m.host("rw", where) as u:
            u += 1


def write_chunks(m: Any) -> None:
    for at in range(0, N, len(CHUNK)):
        with m.host("w", np.s_[at : at + len(CHUNK)]) as u:
            u[...] = CHUNK


def streaming(m: Any) -> None:
    write_chunks(m)
    device_pass(m)


def device_pass(m: Any) -> None:
    with m.device("rw") as u:
        u += 1


def read_mostly(m: Any) -> None:
    with m.device("r") as u:
        u.max()
    with m.device("rw", CLUSTERS[0]) as u:
        u += 1
    with m.host("r") as u:
        u[::4096].max()


def few_elements(m: Any) -> None:
    for section in m.device, m.host:
        with section("rw", np.s_[:: N // 256]) as u:
            u += 1


class ByHand:
    """The whole array follows the program from side to side, if it has changed."""

    def __init__(self, cupy: Any, pinned: Any = None) -> None:
        self._array, self._pinned, self._newer = cupy.zeros(N), pinned, "device"

    @contextmanager
    def host(self, mode: str, where: Any = ...) -> Iterator[Any]:
        if self._newer == "device":
            self._values, self._newer = self._array.get(out=self._pinned), None
        yield self._values[where]
        self._newer = self._newer if mode == "r" else "host"

    @contextmanager
    def device(self, mode: str, where: Any = ...) -> Iterator[Any]:
        if self._newer == "host":
            self._array.set(self._values)
            self._newer = None
        yield self._array[where]
        self._newer = self._newer if mode == "r" else "device"


def mirror(cupy: Any) -> Iterator[Row]:
    import cupyx

    ways = {f"ours, {s}": Mirror.zeros(N, float, s) for s in ("batch", "lazy", "rolling", "mapped")}
    ways |= {"get, set": ByHand(cupy), "pinned": ByHand(cupy, cupyx.empty_pinned(N))}

    def step(pattern: Any, m: Any) -> None:
        pattern(m)
        with m.device("r"):  # each ends with the device current
            pass

    for pattern in hand_over, dense, sparse, streaming, read_mostly, few_elements:
        calls = {name: finished(cupy, partial(step, pattern, m)) for name, m in ways.items()}
        for m, call in zip(ways.values(), calls.values(), strict=True):
            with m.device("w") as u:
                u.fill(0)
            call()
        with ways["get, set"].device("r") as wanted:
            for name, m in ways.items():
                with m.device("r") as u:
                    if not cupy.array_equal(u, wanted):
                        raise SystemExit(f"wrong values from {name} in {pattern.__name__}")
        yield Row(pattern.__name__.replace("_", "-"), "step", 8 * N, wall_times(calls, 5))

    def after_streaming(m: Any) -> float:
        write_chunks(m)
        start = time.perf_counter()
        finished(cupy, partial(device_pass, m))()
        return 1e6 * (time.perf_counter() - start)

    times = in_turns({name: partial(after_streaming, m) for name, m in ways.items()}, 5)
    yield Row("streaming", "end", 8 * N, times, "from the last chunk to the device's result")
