from typing import Any

from ...memory.pointer import Pointer
from ...memory.timeline import Timeline

class GpuTimeline(Timeline):
    def __init__(
        self, gpu: Any, given: Any, pointers: list[Pointer], memory: list[Any], end_later: Any
    ) -> None: ...
