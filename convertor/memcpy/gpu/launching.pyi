from typing import final

from ...memory.timeline import Timeline
from ...moves.instructions import Instruction
from .launches import Launch

@final
class Launching(Instruction):
    def __init__(self, launch: Launch, timeline: Timeline) -> None: ...
