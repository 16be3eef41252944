"""Moving the bytes: pack and unpack any message, in host or device memory."""

from .cursor import Completion, Convertor
from .explaining import explain
from .packing import pack, unpack
from .region import Region
from .selections import concat, take

__all__ = ["Completion", "Convertor", "Region", "concat", "explain", "pack", "take", "unpack"]
