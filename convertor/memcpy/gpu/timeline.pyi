from typing import Any

from ...memory import timeline
from ...memory.pointer import Pointer

def Timeline(
    gpu: Any, given: Any, pointers: list[Pointer], memory: list[Any], end_later: Any
) -> timeline.Timeline: ...
