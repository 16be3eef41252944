"""Kernels generated from layouts, for any device API. Nothing here calls one."""
