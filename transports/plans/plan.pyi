from typing import Any

from convertor.memory.timeline import Timeline

from ..core.transfer import Transfer
from .actions import Action, Step
from .arrays import Arrays
from .edge import Transport

class Schedule:
    def __init__(
        self,
        start: list[Action],
        wait: list[Action],
        step: Step,
        arrays: Arrays,
        timelines: list[Timeline],
        transports: list[Transport],
        refusal: str | None,
    ) -> None: ...

class Exchange(Transfer):
    _origin: Any
    def _prepare(self, schedule: Schedule, origin: object) -> None: ...
    def Start(self, *arrays: Any) -> None: ...
    def __call__(self, *arrays: Any) -> None: ...
