"""Compiled copy loops between two places in host memory."""

from . import _engine as engine
from ._engine import Host

__all__ = ["Host", "engine"]
