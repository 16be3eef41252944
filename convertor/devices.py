"""The GPUs of this process, for code that may not import their memcpy modules."""

from .memcpy.gpus import choose, current_cuda, is_present

__all__ = ["choose", "current_cuda", "is_present"]
