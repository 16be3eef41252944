"""A device that runs the generated kernels: all that differs between device APIs."""

from abc import abstractmethod
from math import gcd
from typing import Any

from datatypes.layout import Run

from ..memory.device import Device
from ..memory.in_flight import Completion
from ..memory.pointer import Pointer
from ..moves.instructions import Instruction
from ..moves.move import Move
from ..moves.program import Program
from .copies import Arithmetic, Copy, Queueing
from .kernels import paired
from .kernels.jobs import Job, Jobs
from .kernels.steps import WIDEST_WORD
from .kernels.target import Target

BOUNCE_BYTES = 16 << 20


class Accelerator(Device, Target):
    @abstractmethod
    def reaches(self, move: Move) -> bool:
        """Whether it can carry out a move that has its memory on one side."""

    @abstractmethod
    def start(self, move: Move) -> Completion:
        """See `Module.start`."""

    @abstractmethod
    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        """Start a paired kernel on the memory of `move`, in its direction and on its stream."""

    def start_all(self, moves: list[Move]) -> list[Completion]:
        return [self.start(move) for move in moves]

    def combine(self, copy: Copy, stream: Any) -> Completion | None:
        """Start a copy that has an operation and no factor. None leaves that to the host."""
        return None

    def combine_whole(self, move: Move, arithmetic: Arithmetic) -> Completion | None:
        """`combine` for the unpack of a whole message of one type, which then needs no new job.

        Its packed bytes may be in any memory. None leaves the move to `combine`.
        """
        return None

    def encodes(self, copy: Copy, queueing: Queueing) -> bool:
        """See `Module.encodes`."""
        return False

    def instructions(self, copies: list[Copy], queueing: Queueing) -> list[Instruction]:
        """See `Module.instructions`."""
        raise NotImplementedError

    def bounced(self, move: Move) -> tuple[Pointer, list[Move]]:
        """A bounce buffer on the device for a move with pinned memory, and its stages."""
        bounce, packed = self.scratch(min(move.nbytes, BOUNCE_BYTES)), Program(Run(move.nbytes))
        starts = range(0, move.nbytes, BOUNCE_BYTES)
        return bounce, [s for at in starts for s in move.stages(packed, at, BOUNCE_BYTES, bounce)]

    def copy(self, move: Move, source: Program, widest: int = WIDEST_WORD) -> Completion | None:
        """See `Module.copy`."""
        addresses, layouts = (move.user.address, move.packed.address), (move.layout, source.layout)
        word = gcd(widest, *addresses, *(layout.reach.grain for layout in layouts))
        return self.launch(paired.copying(*layouts, word, self), move)

    def describe(self, move: Move) -> str:
        """See `Module.describe`."""
        if len(pieces := move.split()) > 1:
            how = "one kernel launch for" if self.flat else "a copy or a kernel launch for each of"
            return f"{how} {len(pieces)} parts"
        if isinstance(move.layout, Run):
            return "one asynchronous memcpy"
        jobs, stop = self.compiled(move.layout, Jobs), move.start + move.nbytes
        word = jobs.word(move.user.address, move.packed.address, move.start)
        tiles = ", through tiles" if jobs.tiles(move.start, stop, word) else ""
        return f"one kernel launch, in words of {word} byte(s){tiles}"
