"""A counting sort of row numbers by small keys, of which the host learns only the counts."""

import struct
from typing import Any

import numpy as np

from ...memory.array import Array
from ...memory.pointer import Pointer, host_bytes
from ...moves.move import Move
from ..gpu.indices import INTEGERS, NOTHING
from ..indices import Checked
from ..kernels.jobs import Job
from ..kernels.source import text

WARP, THREADS = 32, 256
LEAST_TILE_ROWS = 128
MOST_TILES = 8192  # about as many warps as a large GPU runs at once

KEYS = INTEGERS | {np.dtype("f4"): "float", np.dtype("f8"): "double"}

JOB = struct.Struct("13q")  # as in sorting.cuh


def source(_dialect: str, stage: str, key: str) -> str:
    defined = f"#define STAGE {stage}\n#define KEY {key}\n#define THREADS {THREADS}\n"
    return defined + text("sorting.cuh", __package__)


def rows_by_key(
    gpu: Any, keys: Array, size: int, home: int, drop: bool, in_place: bool, rows: Checked | None
) -> tuple[list[tuple[int, Any]], Any, Any] | None:
    """See `Device.rows_by_key`. It waits for the current stream."""
    first, (count,), (stride,), dtype = keys
    if dtype not in KEYS or (first.address | stride) % dtype.itemsize:
        return None
    buckets = size + 2
    # There are no more tallies than keys, unless there is only one tile.
    tile_rows = max(LEAST_TILE_ROWS, buckets, -(-count // MOST_TILES))
    tile_rows += -tile_rows % WARP
    tiles = -(-count // tile_rows)
    tallies, totals = gpu.scratch(8 * (buckets * tiles + 1)), gpu.pinned(16 * buckets)
    sizes = count, stride, size, home, tile_rows, tiles, totals.address

    def run(stage: str, job: bytes, results: Pointer | None) -> None:
        """The wait for a stage that has `results` also keeps the memory of the one before it."""
        kernel = gpu.kernel(source, stage, "int" if stage == "SUM" else KEYS[dtype])
        blocks = buckets if stage == "SUM" else -(-tiles * WARP // THREADS)
        kept = tallies if results else Pointer(None, tallies.address, gpu, False, "lasting")
        move = Move(NOTHING, kept, first, 0, 0, False, None, watched=False)
        move.blocking = results is not None
        gpu.launch(Job(kernel, blocks, 1, THREADS, job, 0, 0, ()), move, results)

    job = JOB.pack(*sizes, *[0] * 6)
    run("COUNT", job, None)
    run("SUM", job, totals)
    found = host_bytes(totals, 16 * buckets).view(np.int64).tolist()
    (*counts, negative, wrong), starts = found[::2], found[1::2]
    if wrong or (negative and not drop):
        return None

    staying, counts[home] = counts[home], 0
    moving, leaving = sum(counts), (count - staying) * in_place
    kept = min(leaving, staying) if in_place else staying
    order = Checked.empty(gpu, moving + kept + leaving)
    stayers, leavers = order[moving : moving + kept], order[moving + kept :]
    if len(order):
        lists = rows.address if rows else 0, order.address, stayers.address
        job = JOB.pack(*sizes, *lists, leavers.address if in_place else 0, staying, kept)
        run("PLACE", job, order.pointer)
    groups = {key: order[starts[key] : starts[key] + n] for key, n in enumerate(counts) if n}
    if staying and not in_place:
        groups[home] = stayers
    return sorted(groups.items()), leavers, stayers
