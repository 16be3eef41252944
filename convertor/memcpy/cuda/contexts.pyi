from typing_extensions import disjoint_base

from ..gpu.launcher import Launcher

@disjoint_base
class InContext(Launcher): ...
