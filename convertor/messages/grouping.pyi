from typing import Any, final

@final
class Grouping:
    groups: list[tuple[int, Any]]
    def __init__(self, keys: Any, size: int, name: str, count: int) -> None: ...
