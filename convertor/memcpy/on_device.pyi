from collections.abc import Callable

from typing_extensions import disjoint_base

from ..moves.move import Module

@disjoint_base
class OnDevice(Module):
    devices: Callable[[], list[str]]
    def __init__(self, api: str, priority: int, devices: Callable[[], list[str]]) -> None: ...
