"""The environment variables. Each is read when it is used, so a running program may change it."""

import os


def memcpy() -> str | None:
    """CONVERTOR_MEMCPY: the only memcpy modules that may be chosen, separated by commas."""
    return os.environ.get("CONVERTOR_MEMCPY") or None
