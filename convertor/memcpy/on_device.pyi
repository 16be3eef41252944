from collections.abc import Callable

from .module import Module

class OnDevice(Module):
    devices: Callable[[], list[str]]
    def __init__(self, api: str, priority: int, devices: Callable[[], list[str]]) -> None: ...
