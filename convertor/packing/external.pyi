from typing_extensions import disjoint_base

from .packer import Packer

@disjoint_base
class External(Packer): ...
