"""Moving the bytes: pack and unpack any message, in host or device memory."""

from . import memcpy
from .cursor import Completion, Convertor
from .explaining import explain
from .packing import pack, unpack
from .region import Region
from .segments import Segments
from .selections import concat, take

__all__ = [
    "Completion",
    "Convertor",
    "Region",
    "Segments",
    "concat",
    "explain",
    "memcpy",
    "pack",
    "take",
    "unpack",
]
