"""The commands that move one window."""

from cupy.cuda import runtime

from datatypes.layout import Run

from ..accelerator import Accelerator
from ..kernels.plan import Plan
from ..module import Move
from .launch import window
from .streams import is_capturing

# From this size on, a move across the bus is worth several commands. A kernel is as fast there as
# the copy engines, but for single bytes (colour-plane: 70%), which stop in device memory; and for
# stores that straddle the bus's packets (fft-pencil into a pinned NumPy array: 84%).
LARGE_BYTES, PACKET_BYTES = 4 << 20, 128


def enqueue_move(gpu: Accelerator, move: Move, stream: int) -> list[object]:
    """Returns the memory that the commands need."""
    user, packed, start = move.user.address, move.packed.address, move.start
    if isinstance(move.layout, Run):
        ends = (packed, user + start) if move.packing else (user + start, packed)
        runtime.memcpyAsync(*ends, move.nbytes, runtime.memcpyDefault, stream)
        return []
    plan = move.layout.compiled(Plan, gpu)
    crosses = move.packed.device is None and move.nbytes >= LARGE_BYTES
    if crosses and plan.word(user, packed, start) == 1 and not is_capturing(stream):
        spare, legs = gpu.relayed(move)
        for leg in legs:
            enqueue_move(gpu, leg, stream)
        return [spare, *plan.memory]
    if head := crosses and -packed % PACKET_BYTES:
        window(plan, user, packed, start, head, move.packing).on(stream)
    window(plan, user, packed + head, start + head, move.nbytes - head, move.packing).on(stream)
    return plan.memory
