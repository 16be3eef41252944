"""The environment variables. Most are read when they are used, so a program may change them."""

import os
import re
from functools import cache
from pathlib import Path

# A few cores saturate the memory.
MOST_THREADS_BY_DEFAULT = 8
FRAGMENT_BYTES = 512 << 10

# Where launchers say how many ranks share the node, and what shows that there is a launcher.
LOCAL_SIZE = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "LOCAL_WORLD_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)
LAUNCHED = ("PMIX_RANK", "PMI_RANK")


def memcpy() -> str | None:
    return os.environ.get("CONVERTOR_MEMCPY") or None


def threads() -> int:
    if chosen := _number("CONVERTOR_THREADS"):
        return chosen
    # It may list a number for each level of nesting. A bad one is for OpenMP to complain of.
    openmp = re.match(r"\s*0*([1-9]\d{0,8})\s*(,|$)", os.environ.get("OMP_NUM_THREADS", ""))
    return min(share_of_cores(), MOST_THREADS_BY_DEFAULT, *([int(openmp[1])] if openmp else []))


def eager_bytes() -> int | None:
    return _number("CONVERTOR_EAGER_BYTES")


def fragment_bytes() -> int:
    return min(_number("CONVERTOR_FRAGMENT_BYTES") or FRAGMENT_BYTES, 1 << 30)


def same_node() -> bool:
    return _switch("CONVERTOR_SAME_NODE", "1")


def forces_hip() -> bool:
    return _switch("CONVERTOR_FORCE_HIP", "0")


def _switch(name: str, default: str) -> bool:
    text = os.environ.get(name, "").strip() or default
    if text not in ("0", "1"):
        raise ValueError(f"{name} must be 0 or 1, got {text!r}")
    return text == "1"


def _number(name: str) -> int | None:
    text = os.environ.get(name)
    if text and (not text.strip().isdecimal() or int(text) < 1):
        raise ValueError(f"{name} must be a positive integer, got {text!r}")
    return int(text) if text else None


def launches_block() -> bool:
    return os.environ.get("CUDA_LAUNCH_BLOCKING", "").strip() not in ("", "0")


# Each variable, what reads it, and what it means.
SETTINGS = [
    ("CONVERTOR_MEMCPY", memcpy, "the only memcpy modules that may be chosen"),
    ("CONVERTOR_THREADS", threads, "the most threads for one host copy"),
    ("CONVERTOR_EAGER_BYTES", eager_bytes, "the largest message that `connect` sends whole"),
    ("CONVERTOR_FRAGMENT_BYTES", fragment_bytes, "the least fragment of a pipelined message"),
    ("CONVERTOR_SAME_NODE", same_node, "whether `connect` uses shared memory and CUDA IPC"),
    ("CONVERTOR_FORCE_HIP", forces_hip, "whether NVIDIA's GPUs too are driven as AMD's are"),
]


@cache
def share_of_cores() -> int:
    """How many cores this process may keep busy without taking them from other ranks."""
    # Ranks that are bound to one socket have it in common, so the launcher's cores are divided too.
    everyones = min(_cores(_launcher()), _quota())
    ranks = _local_ranks()
    if ranks is None:
        return 1
    return max(1, min(_cores(0), everyones // ranks if ranks > 1 else _quota()))


def ranks_outnumber_cores() -> bool:
    """Whether the launcher has started more ranks on this node than it has CPUs for."""
    return (_local_ranks() or 1) > len(_cpus(_launcher()) | _cpus(0))


def _launcher() -> int:
    """The process that started this rank, above any scripts that wrap it."""
    name = next((name for name in LOCAL_SIZE if name in os.environ), None)
    process = os.getppid()
    while name and f"\0{name}=" in "\0" + _read(f"/proc/{process}/environ"):
        parent = re.search(r"^PPid:\s*([1-9]\d*)", _read(f"/proc/{process}/status"), re.M)
        if not parent:
            break
        process = int(parent[1])
    return process


def _local_ranks() -> int | None:
    for name in LOCAL_SIZE:
        # Slurm lists every node's count, as in "4(x2),3".
        if counts := re.findall(r"(?:^|,)(\d+)", os.environ.get(name, "")):
            return max(map(int, counts))
    return None if any(name in os.environ for name in LAUNCHED) else 1


def _cores(process: int) -> int:
    """The cores that a process may run on. The hardware threads of one count once."""
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({_read(topology.format(cpu)) or cpu for cpu in _cpus(process)})


def _cpus(process: int) -> set[int]:
    try:
        return os.sched_getaffinity(process)
    except (AttributeError, OSError):
        return set(range(os.cpu_count() or 1))


def _quota() -> int:
    """The cores' worth of time that the container may use."""
    match _read("/sys/fs/cgroup/cpu.max").split():
        case [allowed, period] if allowed.isdecimal():
            return int(allowed) // int(period)
    return os.cpu_count() or 1


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
