"""Whether memory stays flat over many exchanges, with nothing made anew. A rank sends to itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from mpi4py import MPI

import convertor
import transports
from convertor.memory.pool import PAGEABLE

from .timing import Row

EXCHANGES = 100_000


def steady(xp: Any) -> Iterator[Row]:
    comm = transports.wrap(MPI.COMM_SELF)
    u, v, rows = xp.zeros((64, 64)), xp.zeros((64, 64), "f4"), xp.asarray([9, 2, 40, 41])
    persistent = [comm.Recv_init(field[:, 0], 0) for field in (u, v)]
    persistent += [comm.Send_init(field[:, 1], 0) for field in (u, v)]

    def restarted() -> None:
        transports.Prequest.Startall(persistent)
        transports.Request.Waitall(persistent)

    def joined() -> None:
        receive = comm.Irecv(convertor.concat(u[:, 0], v[:, 0]), 0)
        transports.Request.Waitall([receive, comm.Isend(convertor.concat(u[:, 1], v[:, 1]), 0)])

    def taken() -> None:
        comm.Sendrecv(convertor.take(u, rows), 0, recvbuf=u[:4])

    for name, exchange in (
        ("persistent", restarted),
        ("fresh concat", joined),
        ("fresh take", taken),
    ):
        with ExitStack() as stack:
            counters = _counters(xp, stack)
            _repeat(exchange, 1000)
            warm = {kind: counter.call_count for kind, counter in counters.items()}
            before, start = _in_use(xp), time.perf_counter()
            _repeat(exchange, EXCHANGES)
            each = 1e6 * (time.perf_counter() - start) / EXCHANGES
            host, device = (_in_use(xp) - before) >> 10
        made = [
            f"{c.call_count - warm[kind]} {kind} ({warm[kind]})" for kind, c in counters.items()
        ]
        note = f"grew {host} KiB, the device {device} KiB; new (in warming up): {', '.join(made)}"
        yield Row(name, "", 0, {"an exchange": each}, note)


def _counters(xp: Any, stack: ExitStack) -> dict[str, mock.Mock]:
    """Each counts the calls that the pools and the caches of kernels could not spare."""

    def counted(owner: Any, name: str) -> mock.Mock:
        stack.callback(setattr, owner, name, getattr(owner, name))  # mock.patch would delete it
        setattr(owner, name, counter := mock.Mock(wraps=getattr(owner, name)))
        return counter

    counters = {"host blocks": counted(PAGEABLE, "allocate")}
    if xp is not np:
        counters["pinned blocks"] = counted(xp.cuda.pinned_memory, "PinnedMemory")
        hook = type("Hook", (xp.cuda.MemoryHook,), {"alloc_preprocess": mock.Mock()})()
        counters["device blocks"] = stack.enter_context(hook).alloc_preprocess
        counters["kernels"] = counted(xp, "RawKernel")
    return counters


def _repeat(exchange: Callable[[], None], times: int) -> None:
    for _ in range(times):
        exchange()


def resident() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) << 10


def _in_use(xp: Any) -> Any:
    free, total = (0, 0) if xp is np else xp.cuda.Device().mem_info
    return np.array([resident(), total - free])
