"""A periodic halo exchange of a cube, and the ways to do it without this library."""

import importlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from convertor.awareness import is_gpu_aware

from .timing import Call

world = MPI.COMM_WORLD
Box = tuple[slice, ...]
Ways = Iterator[tuple[str, Call]]


class Piece(NamedTuple):
    sent: Box
    ghost: Box
    dest: int
    source: int


class Halo(NamedTuple):
    """The ranks form a ring. On a `grid` that lies along the first axis, and else along all."""

    side: int
    depth: int
    corners: bool
    grid: bool

    def field(self, xp: Any, rank: int) -> Any:
        length = self.side + 2 * self.depth
        return xp.arange(length**3, dtype="f8").reshape(length, length, length) + rank / 128

    def pieces(self) -> list[Piece]:
        n, g, pieces = self.side, self.depth, []
        sent = {-1: slice(g, 2 * g), 0: slice(g, n + g), 1: slice(n, n + g)}
        ghost = {-1: slice(n + g, n + 2 * g), 0: slice(g, n + g), 1: slice(0, g)}
        for way in itertools.product((-1, 0, 1), repeat=3):
            if any(way) and (self.corners or way.count(0) == 2):
                step = way[0] if self.grid else 1
                boxes = tuple(sent[k] for k in way), tuple(ghost[k] for k in way)
                ranks = (world.rank + step) % world.size, (world.rank - step) % world.size
                pieces.append(Piece(*boxes, *ranks))
        return pieces

    def sides(self) -> tuple[dict[int, list[Box]], dict[int, list[Box]]]:
        """The sent boxes and the ghosts, by rank."""
        sends: dict[int, list[Box]] = {}
        receives: dict[int, list[Box]] = {}
        for piece in self.pieces():
            sends.setdefault(piece.dest, []).append(piece.sent)
            receives.setdefault(piece.source, []).append(piece.ghost)
        return sends, receives


def _persistent(sends: list[tuple[Any, int]], receives: list[tuple[Any, int]]) -> Call:
    requests = []
    for init, messages in (world.Recv_init, receives), (world.Send_init, sends):
        tags: dict[int, Iterator[int]] = defaultdict(itertools.count)
        requests += [init(message, rank, next(tags[rank])) for message, rank in messages]

    def step() -> None:
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)

    return step


def derived(halo: Halo, u: Any) -> Ways:
    """A subarray type for each piece, or one struct of them for each rank."""

    def message(boxes: list[Box]) -> list[Any]:
        types = [
            MPI.DOUBLE.Create_subarray(u.shape, u[box].shape, [axis.start for axis in box])
            for box in boxes
        ]
        return [
            u,
            1,
            MPI.Datatype.Create_struct([1] * len(types), [0] * len(types), types).Commit(),
        ]

    sides = [side.items() for side in halo.sides()]
    each = [[(message([box]), rank) for rank, boxes in side for box in boxes] for side in sides]
    yield "types", _persistent(*each)
    yield "joined type", _persistent(*([(message(b), rank) for rank, b in side] for side in sides))


def by_hand(halo: Halo, u: Any, xp: Any) -> Ways:
    """One buffer for each rank and direction, staged if the MPI cannot read it."""
    staged = xp is not np and not is_gpu_aware("cuda")
    copies: list[list[tuple[Any, Any]]] = [[], []]
    buffers: list[list[tuple[Any, Any, int]]] = [[], []]
    for side, pairs, wires in zip(halo.sides(), copies, buffers, strict=True):
        for rank, boxes in side.items():
            ends = np.cumsum([u[box].size for box in boxes]).tolist()
            packed = xp.empty(ends[-1])
            for box, part in zip(boxes, xp.split(packed, ends[:-1]), strict=True):
                pairs.append((part.reshape(u[box].shape), u[box]))
            wire = importlib.import_module("cupyx").empty_pinned(ends[-1]) if staged else packed
            wires.append((packed, wire, rank))
    exchange = _persistent(*([(wire, rank) for _, wire, rank in side] for side in buffers))

    def step() -> None:
        for part, view in copies[0]:
            part[...] = view
        for packed, wire, _ in buffers[0] if staged else ():
            packed.get(out=wire)
        if xp is not np and not staged:
            xp.cuda.get_current_stream().synchronize()
        exchange()
        for packed, wire, _ in buffers[1] if staged else ():
            packed.set(wire)
        for part, view in copies[1]:
            view[...] = part

    yield "by hand", step


def petsc(halo: Halo, u: Any) -> Ways:
    """Star forests whose leaves are the ghosts, and on a grid a DMDA."""
    PETSc, flat = importlib.import_module("petsc4py.PETSc"), u.reshape(-1)
    width = math.gcd(halo.side, halo.depth)  # of a unit, which shortens the lists of indices
    units = np.arange(u.size, dtype=PETSc.IntType).reshape(u.shape)[..., ::width] // width
    arguments = MPI.DOUBLE.Create_contiguous(width).Commit(), flat, flat, MPI.REPLACE

    def cells(box: Box) -> Any:
        return units[*box[:2], box[2].start // width : box[2].stop // width].ravel()

    def forest(pieces: list[Piece]) -> Any:
        roots = [np.stack(np.broadcast_arrays(p.source, cells(p.sent)), 1) for p in pieces]
        leaves = np.concatenate([cells(piece.ghost) for piece in pieces])
        made = PETSc.SF().create(world)
        made.setGraph(units.size, leaves, np.concatenate(roots).astype(PETSc.IntType).ravel())
        made.setUp()
        return made

    def update(*forests: Any) -> Call:
        calls = [each.bcastBegin for each in forests] + [each.bcastEnd for each in forests]
        return lambda: [call(*arguments) for call in calls]

    yield "PETSc SF", update(forest(halo.pieces()))
    # It drops the indices of a forest that is one box.
    yield "SF, boxes", update(*(forest([piece]) for piece in halo.pieces()))
    if halo.grid:
        array = PETSc.DMDA().create(
            sizes=(halo.side, halo.side, world.size * halo.side),
            proc_sizes=(1, 1, world.size),
            boundary_type=["periodic"] * 3,
            stencil_type="box" if halo.corners else "star",
            stencil_width=halo.depth,
            comm=world,
        )
        local = PETSc.Vec().createWithArray(flat, comm=PETSc.COMM_SELF)
        yield "DMDA", lambda: array.localToLocal(local, local)
