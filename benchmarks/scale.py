"""Whether time per byte stays flat, and extra memory small, as a message grows past 4 GiB."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import convertor

from .timing import CONTIGUOUS, OPERATIONS, Call, Row, device_times, host_times, noise

SIZES = 128 << 20, 1 << 30, 4608 << 20
# Each as the shape of one entry along the first axis, its dtype, and the view.
VIEWS = {
    "interior": ((322, 322), "f4", lambda a: a[:, 1:-1, 1:-1]),
    "transpose": ((4096,), "f8", lambda a: a.T),
    "rgb-of-rgba": ((1024, 4), "u1", lambda a: a[:, :, :3]),
}


def scale(xp: Any) -> Iterator[Row]:
    for name, (entry, dtype, view) in VIEWS.items():
        for size in SIZES:
            if 3 * size < _free_bytes(xp):
                count = size // view(np.empty((1, *entry), dtype)).nbytes
                yield from _measured(xp, name, noise(xp, (count, *entry), dtype), view)
            else:
                print(f"{name} at {size >> 20} MiB is left out: there is too little memory")


def _measured(xp: Any, name: str, array: Any, view: Callable[[Any], Any]) -> Iterator[Row]:
    seen = view(array)
    packed = xp.full(seen.size, 0, array.dtype)
    ours = partial(convertor.pack, seen, packed), partial(convertor.unpack, packed, seen)
    extra = _extra_bytes(xp, ours[0])
    _check(xp, name, seen, packed)
    packed += 1
    ours[1]()
    _check(xp, name, seen, packed)

    contiguous = partial(xp.copyto, packed, array.ravel()[: seen.size])
    for operation, call in zip(OPERATIONS, ours, strict=True):
        calls = {CONTIGUOUS: contiguous, "ours": call}
        times = host_times(calls, rounds=3) if xp is np else device_times(xp, calls)
        rates = " and ".join(f"{packed.nbytes / t / 1e3:,.1f}" for t in list(times.values())[1:])
        yield Row(name, operation, packed.nbytes, times, f"{rates} GB/s, {extra >> 10} KiB extra")


def _check(xp: Any, name: str, seen: Any, packed: Any) -> None:
    parts = zip(*(xp.array_split(a, 64) for a in (seen, packed.reshape(seen.shape))), strict=True)
    if not all(xp.array_equal(mine, theirs) for mine, theirs in parts):
        raise SystemExit(f"wrong bytes for {name} at {packed.nbytes >> 20} MiB")


def _free_bytes(xp: Any) -> int:
    if xp is np:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    xp.get_default_memory_pool().free_all_blocks()
    return int(xp.cuda.Device().mem_info[0])


def _extra_bytes(xp: Any, call: Call) -> int:
    """The device memory that `call` takes, or how far it lifts the process's peak (on Linux)."""
    if xp is not np:
        before = xp.cuda.Device().mem_info[0]
        call()
        return int(before - xp.cuda.Device().mem_info[0])
    Path("/proc/self/clear_refs").write_text("5")  # lowers the peak to what is in use
    before = _peak()
    call()
    return _peak() - before


def _peak() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10
