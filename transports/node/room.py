"""How much more host memory this process can take.

Linux does not refuse the pages of a memory file. It hands them out until it has to kill a process.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
UNCHECKED_BYTES = 16 << 20  # that may be taken between two checks, since each reads several files
SHARE = 0.9  # of the available memory that one request may have

# By the controller of a cgroup, in versions 2 and 1: the files of its limit and its usage, and the
# names of its file cache in `memory.stat`.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "(?:in)?active_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
}

_unchecked = 0
_last_room = 0  # that a check has found


def check_room_for_later(nbytes: int) -> None:
    """`check_room` for bytes that are not taken yet, and are checked again when they are."""
    if nbytes > _last_room // 2:
        check_room(nbytes)


def check_room(nbytes: int) -> None:
    """Raise `MemoryError` unless so many more bytes fit."""
    global _unchecked, _last_room
    _unchecked += nbytes
    if _unchecked < UNCHECKED_BYTES:
        return
    try:
        room = int(SHARE * available_bytes())
    except OSError:  # there is no /proc, or no descriptor to read it with
        room = int(SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    _last_room = room
    if nbytes > room:
        raise MemoryError(
            f"{nbytes} bytes of host memory are needed for packed data, and there is room for "
            f"{room}; exchange it in smaller parts"
        )
    _unchecked = 0


def available_bytes() -> int:
    """The least of what the machine has left, and of what this process's cgroups have."""
    machine = 1024 * _sum_of("(?:MemAvailable|SwapFree):", PROC / "meminfo")
    return min([machine, *_left_in_cgroups()])


def _left_in_cgroups() -> Iterator[int]:
    for line in (PROC / "self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit, usage, cache = CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in own, *own.parents:
            folder = CGROUPS / controller / group
            with suppress(OSError, ValueError):  # it is out of sight, or its limit is "max"
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                yield left + _sum_of(cache, folder / "memory.stat")


def _sum_of(names: str, file: Path) -> int:
    return sum(map(int, re.findall(rf"^{names} +(\d+)", file.read_text(), re.MULTILINE)))
