"""Moving the bytes: pack, unpack and copy any message, in host or device memory."""

try:
    from . import memcpy, mirror
except ImportError as error:
    if not (error.name or "").startswith(__name__):
        raise
    raise ImportError(
        f"the extensions of mpi-convertor are not built ({error}): with a C compiler at hand, run "
        "`pip install -e .` in the source folder, or `pip install --force-reinstall mpi-convertor`"
    ) from error
from .exporting import Marker, attach, export
from .messages.region import Region
from .messages.selections import concat, take
from .messages.textures import box
from .mirror.mirror import Mirror
from .packing.calls import pack, unpack
from .packing.copying import copy
from .packing.cursor import Completion, Convertor
from .packing.explaining import explain
from .packing.segments import Segments
from .pinning import pin
from .ring.ring import Ring

__version__ = "0.3.0"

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
