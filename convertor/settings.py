"""The environment variables. Each is read when it is used, so a running program may change it."""

import os

from .cores import share_of_cores

# A few cores saturate the memory.
MOST_THREADS_BY_DEFAULT = 8


def memcpy() -> str | None:
    return os.environ.get("CONVERTOR_MEMCPY") or None


def threads() -> int:
    text = os.environ.get("CONVERTOR_THREADS")
    if not text:
        return min(share_of_cores(), MOST_THREADS_BY_DEFAULT)
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"CONVERTOR_THREADS must be a positive integer, got {text!r}")
    return int(text)


# Each variable, what reads it, and what it means.
SETTINGS = [
    ("CONVERTOR_MEMCPY", memcpy, "the only memcpy modules that may be chosen"),
    ("CONVERTOR_THREADS", threads, "the most threads for one host copy"),
]
