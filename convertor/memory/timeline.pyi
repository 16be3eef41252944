from collections.abc import Sequence
from typing import Any

from typing_extensions import disjoint_base

from .in_flight import Event

@disjoint_base
class Timeline:
    stream: int
    capturing: bool
    def open(self, stream: int | None = None) -> None: ...
    def close(self) -> None: ...
    def record(self) -> Event: ...
    def signal(
        self,
        text: str,
        raised: Sequence[int] = (),
        awaited: Sequence[int] = (),
        captured: Sequence[tuple[bool, int, int]] = (),
    ) -> Any: ...
