"""All that differs between device APIs, and the module that serves any of them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import gcd
from typing import Any, cast

from datatypes.layout import Layout, Run

from ..memory import Device, Pointer
from .kernels import paired
from .kernels.plan import Job, Plan
from .kernels.steps import WIDEST_WORD
from .module import Completion, Module, Move

RELAY_BYTES = 16 << 20


class Accelerator(Device):
    """A device that runs the generated kernels."""

    dialect: str  # the source that kernels/locate.h asks for

    @abstractmethod
    def compile(self, source: str) -> Any:
        """The kernel named "move", as `Job.function`. It must stay loaded."""

    @abstractmethod
    def upload(self, data: bytearray) -> Pointer:
        """`data` on the device, ready for any stream, without waiting for any of the user's."""

    @abstractmethod
    def reaches(self, move: Move) -> bool:
        """Whether it can carry out a move that has its memory on one side."""

    @abstractmethod
    def start(self, move: Move) -> Completion: ...

    @abstractmethod
    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        """Start a paired kernel on the memory of `move`, in its direction and on its stream."""

    def start_together(self, moves: Sequence[Move], recurring: bool) -> list[Completion]:
        return [self.start(move) for move in moves]

    def relayed(self, move: Move) -> tuple[Pointer, list[Move]]:
        """Device memory for a move with pinned memory to stop in, and the moves that do so."""
        spare, moves = self.scratch(min(move.nbytes, RELAY_BYTES)), []
        for done in range(0, move.nbytes, RELAY_BYTES):
            length = min(RELAY_BYTES, move.nbytes - done)
            near = replace(move, packed=spare, start=move.start + done, nbytes=length)
            across = Move(Run(length), spare, move.packed + done, 0, length, move.packing)
            moves += [near, across] if move.packing else [across, near]
        return spare, moves

    def copy(self, move: Move, source: Layout, widest: int = WIDEST_WORD) -> Completion | None:
        """See `Module.copy`."""
        addresses = move.user.address, move.packed.address
        word = gcd(widest, *addresses, move.layout.reach.grain, source.reach.grain)
        return self.launch(paired.copying(move.layout, source, word, self), move)


class OnDevice(Module):
    """Asynchronous moves on the devices of one API."""

    def __init__(self, api: str, priority: int, devices: Callable[[], list[str]]) -> None:
        self.name, self.priority, self.devices = api, priority, devices

    def refusal(self, move: Move) -> str | None:
        if move.on_host:
            return "it needs device memory on one side"
        if _device(move).api != self.name:
            return f"it does not serve {_device(move).api} memory"
        return None if _device(move).reaches(move) else "the device cannot reach the other memory"

    def start(self, move: Move) -> Completion:
        return _device(move).start(move)

    def start_together(self, moves: Sequence[Move], recurring: bool) -> list[Completion]:
        if len(moves) == 1:
            return [self.start(moves[0])]
        return _device(moves[0]).start_together(moves, recurring)

    def copy(self, move: Move, source: Layout) -> Completion | None:
        return _device(move).copy(move, source)

    def describe(self, move: Move) -> str:
        device = _device(move)
        if parts := move.user.separate_parts():
            return f"a copy or a kernel launch for each of {len(parts)} parts"
        if isinstance(move.layout, Run):
            return "one asynchronous memcpy"
        plan, stop = move.layout.compiled(Plan, device), move.start + move.nbytes
        kernel = plan.grid(move.user.address, move.packed.address, move.start, stop).kernel
        tiles = ", through tiles" if kernel.tiled else ""
        return f"one kernel launch, in words of {kernel.word_bytes} byte(s){tiles}"

    def absence(self) -> str | None:
        try:
            return None if self.devices() else "there is no device"
        except Exception as error:  # a missing library or driver shows in many ways
            return str(error)


def _device(move: Move) -> Accelerator:
    return cast("Accelerator", move.user.device or move.packed.device)
