from ...memory.timeline import Timeline
from ..instructions import Instruction
from .launches import Launch

class Launching(Instruction):
    def __init__(self, launch: Launch, timeline: Timeline) -> None: ...
