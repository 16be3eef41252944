"""The modules that come with the package."""

from functools import partial

from ..moves.move import Module
from . import gpus, opencl
from .host import Host
from .numpy import NumPy
from .on_device import OnDevice
from .staged import Staged

BUILT_IN: list[Module] = [
    Host("host", 50),
    OnDevice("cuda", 40, partial(gpus.devices, "cuda")),
    OnDevice("hip", 40, partial(gpus.devices, "hip")),
    OnDevice("opencl", 30, opencl.devices),
    Staged("staged", 10),
    NumPy("numpy", 0),
]
