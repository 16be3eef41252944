"""Memcpy modules: the only code that touches payload bytes or imports a device API."""

from . import registry
from .built_in import BUILT_IN
from .copier import Copier
from .registry import register

__all__ = ["Copier", "register"]

registry.built_in.extend(BUILT_IN)
