"""The environment variables. Each is read when it is used, so a running program may change it."""

import os

from .cores import share_of_cores

# A few cores saturate the memory.
MOST_THREADS_BY_DEFAULT = 8
# A protocol costs tens of microseconds, which about so many bytes take to go whole.
EAGER_BYTES = 256 << 10
# On a GPU, fragments of 2 MiB slow down fft-pencil by a fifth, and of 8 MiB leave little overlap.
FRAGMENT_BYTES = 4 << 20


def memcpy() -> str | None:
    return os.environ.get("CONVERTOR_MEMCPY") or None


def threads() -> int:
    return _number("CONVERTOR_THREADS") or min(share_of_cores(), MOST_THREADS_BY_DEFAULT)


def eager_bytes() -> int:
    return _number("CONVERTOR_EAGER_BYTES") or EAGER_BYTES


def fragment_bytes() -> int:
    # An MPI may count a message's bytes in a C int.
    return min(_number("CONVERTOR_FRAGMENT_BYTES") or FRAGMENT_BYTES, 1 << 30)


def same_node() -> bool:
    text = os.environ.get("CONVERTOR_SAME_NODE") or "1"
    if text not in ("0", "1"):
        raise ValueError(f"CONVERTOR_SAME_NODE must be 0 or 1, got {text!r}")
    return text == "1"


def _number(name: str) -> int | None:
    text = os.environ.get(name)
    if text and (not text.strip().isdecimal() or int(text) < 1):
        raise ValueError(f"{name} must be a positive integer, got {text!r}")
    return int(text) if text else None


# Each variable, what reads it, and what it means.
SETTINGS = [
    ("CONVERTOR_MEMCPY", memcpy, "the only memcpy modules that may be chosen"),
    ("CONVERTOR_THREADS", threads, "the most threads for one host copy"),
    ("CONVERTOR_EAGER_BYTES", eager_bytes, "the largest message that `connect` sends whole"),
    ("CONVERTOR_FRAGMENT_BYTES", fragment_bytes, "the fragments of a pipelined message"),
    ("CONVERTOR_SAME_NODE", same_node, "whether `connect` uses shared memory and CUDA IPC"),
]
