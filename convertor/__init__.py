"""Moving the bytes: pack, unpack and copy any message, in host or device memory."""

from . import memcpy, mirror
from .copying import copy
from .cursor import Completion, Convertor
from .explaining import explain
from .exporting import Marker, attach, export
from .mirror.mirror import Mirror
from .packing import pack, unpack
from .pinning import pin
from .region import Region
from .ring.ring import Ring
from .segments import Segments
from .selections import concat, take
from .textures import box

__all__ = [
    "Completion",
    "Convertor",
    "Marker",
    "Mirror",
    "Region",
    "Ring",
    "Segments",
    "attach",
    "box",
    "concat",
    "copy",
    "explain",
    "export",
    "memcpy",
    "mirror",
    "pack",
    "pin",
    "take",
    "unpack",
]
