"""A counting sort of row numbers by small keys, of which the host learns only the counts."""

from functools import cache
from typing import Any

import cupy

from ...memory.device import Device
from ...memory.pointer import Pointer
from ...memory.watching import wait_for_peers
from ..gpu.errors import running_out
from ..gpu.events import synchronize
from ..kernels.source import text

TILE_ROWS, WARP, BLOCK_WARPS = 1024, 32, 4


def rows_by_key(keys: Any, size: int, gpu: Device) -> tuple[Pointer, list[int]] | None:
    """See `Device.rows_by_key`. The keys are a CuPy array, and it waits for the current stream."""
    rows = max(TILE_ROWS, size + -size % WARP)  # so that there are no more tallies than keys
    tiles = -(-len(keys) // rows)
    grid, block = (-(-tiles // BLOCK_WARPS),), (WARP * BLOCK_WARPS,)
    kernel = _kernel()
    with running_out(8 * len(keys), gpu):
        keys, order = cupy.ascontiguousarray(keys, "i8"), gpu.scratch(8 * len(keys))
        tallies = cupy.zeros(1 + (size + 1) * tiles, "i8")
        kernel(grid, block, (keys, len(keys), size, rows, tallies.data.ptr + 8, 0))
        firsts = cupy.cumsum(tallies)
        kernel(grid, block, (keys, len(keys), size, rows, firsts, order.address))
        synchronize(cupy.cuda.get_current_stream().ptr)
        # Each tile has moved its first place up to the next one's.
        *ends, _ = firsts[tiles - 1 :: tiles][: size + 1].tolist()
    counts = [end - start for start, end in zip([0, *ends], ends, strict=False)]
    return (order, counts) if ends[-1] == len(keys) else None


@cache
def _kernel() -> Any:
    wait_for_peers()  # its first launch loads it, which waits for all work on the device
    return cupy.RawKernel(text("sorting.cuh", __package__), "place_rows")
