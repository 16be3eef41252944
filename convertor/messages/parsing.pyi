from typing import Any

from .region import Region

def as_region(message: Any, order: str | None = ..., name: str = ...) -> Region: ...
