"""Moves between memories that cannot reach each other, through a ring of pinned slots."""

from collections import deque

from datatypes.layout import Run

from ..memory.in_flight import DONE, Completion
from ..memory.pointer import Pointer
from ..moves.move import Module, Move
from ..moves.program import Program
from .selection import select

SLOTS = 4
SLOT_BYTES = 8 << 20
# A message is cut finer than the slots to fill the ring twice, down to fragments of this size.
SMALLEST_FRAGMENT = 512 << 10


class Staged(Module):
    def refusal(self, move: Move) -> str | None:
        return "it needs device memory on one side" if move.on_host else None

    def start(self, move: Move) -> Completion:
        # As a fragment of the whole buffer, so that the host knows whether it outgrows the cache.
        return self.copy(move, Program(Run(move.nbytes)))

    def copy(self, move: Move, source: Program) -> Completion:
        """Returns when the move is complete, since the host takes part in every step."""
        # OpenCL copies to and from any host memory, but a GPU's kernels need their own.
        device = max(filter(None, (move.user.device, move.packed.device)), key=lambda d: d.flat)
        _refuse_aliases(move, source)
        # Always of one size, which malloc returns to the system and a warm pool never lacks.
        ring = device.pinned(SLOTS * SLOT_BYTES)
        slots = [ring + slot * SLOT_BYTES for slot in range(SLOTS)]
        pipeline(move, source, slots, _fragment_length(move.nbytes), None)
        return DONE

    def describe(self, move: Move) -> str:
        length = _fragment_length(move.nbytes)
        return f"{-(-move.nbytes // length)} fragment(s) through a ring of {SLOTS} pinned slots"


def _refuse_aliases(move: Move, source: Program) -> None:
    """Refuse host memory that a device's buffer lies in. OpenCL does not say what that holds."""
    sides = (move.user, move.program, move.packed), (move.packed, source, move.user)
    for host, program, other in sides:
        if host.device is None and other.device is not None:
            low, high = host.address + program.low, host.address + program.high
            if other.device.lies_on_host(other, low, high):
                raise ValueError(
                    "one side is the host array of the other's USE_HOST_PTR buffer; pass both as "
                    "arrays on that buffer"
                )


def pipeline(
    move: Move, other: Program, slots: list[Pointer], length: int, allowed: list[Module] | None
) -> None:
    """Carry out a move whose packed side is `other`, in fragments of `length` bytes.

    Each takes two stages, from its source into a slot and from the slot to its target. Other
    modules carry out the stages, and with several slots those of neighbouring fragments overlap.
    """
    count = -(-move.nbytes // length)
    # Where a device fills the slots, it runs ahead of the draining. The host fills at once.
    source = move.user if move.packing else move.packed
    lead = 0 if source.device is None else len(slots) - 1
    last = [DONE] * len(slots)  # the stage that each slot was last used for

    def follow(fragment: int, stage: Move) -> None:
        last[fragment % len(slots)].wait()
        module = select(stage, allowed)
        if isinstance(module, Staged) and stage.packed.device is None:
            raise BufferError(f"{stage.user.place} and {stage.packed.place} share no pinned memory")
        last[fragment % len(slots)] = module.start(stage)

    drains: deque[Move] = deque()
    for step in range(count + lead):
        if step < count:
            fill, drain = move.stages(other, step * length, length, slots[step % len(slots)])
            follow(step, fill)
            drains.append(drain)
        if step >= lead:
            follow(step - lead, drains.popleft())
    for stage in last:
        stage.wait()


def _fragment_length(nbytes: int) -> int:
    pieces = nbytes // (2 * SLOTS * SMALLEST_FRAGMENT)
    return min(SLOT_BYTES, max(1, pieces) * SMALLEST_FRAGMENT)
