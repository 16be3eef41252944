"""Moving the bytes: pack, unpack and copy any message, in host or device memory."""

from . import memcpy
from .copying import copy
from .cursor import Completion, Convertor
from .explaining import explain
from .exporting import Marker, attach, export
from .packing import pack, unpack
from .pinning import pin
from .region import Region
from .segments import Segments
from .selections import concat, take
from .textures import box

__all__ = [
    "Completion",
    "Convertor",
    "Marker",
    "Region",
    "Segments",
    "attach",
    "box",
    "concat",
    "copy",
    "explain",
    "export",
    "memcpy",
    "pack",
    "pin",
    "take",
    "unpack",
]
