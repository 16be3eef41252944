"""Moving the bytes: pack and unpack any message, in host or device memory."""

from .cursor import Completion, Convertor
from .explaining import explain
from .packing import pack, unpack
from .region import Region

__all__ = ["Completion", "Convertor", "Region", "explain", "pack", "unpack"]
