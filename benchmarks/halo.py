"""The wall time of all the packing for a halo: 26 neighbours, 5 fields of 256³, 2 cells deep."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import convertor
from transports.core.argument import Options, Use, pack_all, unpack_all
from transports.core.forms import single

from .timing import Row, finished, noise, wall_times

SIDE, DEPTH, FIELDS = 256, 2, 5


def halo(cupy: Any) -> Iterator[Row]:
    fields = [noise(cupy, (SIDE + 2 * DEPTH,) * 3, "f8") + i for i in range(FIELDS)]
    inner = slice(DEPTH, -DEPTH)
    edges = {
        "pack": (slice(DEPTH, 2 * DEPTH), inner, slice(-2 * DEPTH, -DEPTH)),
        "unpack": (slice(0, DEPTH), inner, slice(-DEPTH, None)),
    }
    for operation, sides in edges.items():
        boxes = [box for box in itertools.product(sides, repeat=3) if box != (inner,) * 3]
        yield _measured(cupy, operation, [[field[box] for field in fields] for box in boxes])


def _measured(cupy: Any, operation: str, neighbours: list[list[Any]]) -> Row:
    packing, views = operation == "pack", list(itertools.chain(*neighbours))
    buffers = [cupy.ones(view.shape) for view in views]
    pairs = list(zip(buffers, views, strict=True) if packing else zip(views, buffers, strict=True))
    whole = convertor.concat(*views)
    packed = convertor.pack(whole)
    if not cupy.array_equal(packed.view("f8"), cupy.concatenate([v.ravel() for v in views])):
        raise SystemExit("wrong bytes for the halo")

    # What Startall and Waitall do for a request to each neighbour, without MPI's own time.
    options, use = Options(True, None), Use.SEND if packing else Use.RECEIVE
    arguments = [single(options, convertor.concat(*each), use, None, None) for each in neighbours]

    def arrive() -> None:
        for argument in arguments:
            argument.arrived = argument.nbytes
        unpack_all(arguments)

    calls = {
        "ours, 26 requests": partial(pack_all, arguments) if packing else arrive,
        "ours, one concat": lambda: (
            convertor.pack(whole, packed) if packing else convertor.unpack(packed, whole)
        ),
        "copyto": lambda: [cupy.copyto(*pair) for pair in pairs],
    }
    times = wall_times({name: finished(cupy, call) for name, call in calls.items()}, 15)
    return Row("130 views", operation, whole.size, times)
