"""One of AMD's GPUs. It has all that CuPy gives, and no more."""

from ..gpu.device import Gpu
from ..gpu.dialects import dialect


class Hip(Gpu):
    api, dialect = "hip", dialect("hip")
