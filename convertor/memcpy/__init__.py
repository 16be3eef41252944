"""Memcpy modules: the only code that touches payload bytes or calls a device API."""
