from typing import Any

from typing_extensions import disjoint_base

from ...memory.pointer import Pointer
from ...memory.timeline import Timeline

@disjoint_base
class GpuTimeline(Timeline):
    def __init__(
        self, gpu: Any, given: Any, pointers: list[Pointer], memory: list[Any], end_later: Any
    ) -> None: ...
