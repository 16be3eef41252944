"""Memcpy modules: the only code that touches payload bytes or calls a device API."""

from .copier import Copier
from .registry import register

__all__ = ["Copier", "register"]
