"""A periodic halo exchange of a cube, and the best ways to do it without this library."""

import ctypes
import importlib
import itertools
import math
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from mpi4py.util.dtlib import from_numpy_dtype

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
    dtype: str = "f8"

    def field(self, xp: Any, rank: int) -> Any:
        """Whole numbers, whose sums are exact in any order."""
        length = self.side + 2 * self.depth
        numbers = xp.arange(length**3, dtype="i4") % 99991 + 100_000 * rank
        return numbers.reshape(length, length, length).astype(self.dtype)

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
    element = from_numpy_dtype(u.dtype)

    def message(boxes: list[Box]) -> list[Any]:
        types = [
            element.Create_subarray(u.shape, u[box].shape, [axis.start for axis in box])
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


def by_hand(halo: Halo, u: Any) -> Ways:
    """NumPy, with one buffer for each rank and direction."""
    copies: list[list[tuple[Any, Any]]] = [[], []]
    buffers: list[list[tuple[Any, int]]] = [[], []]
    for side, pairs, wires in zip(halo.sides(), copies, buffers, strict=True):
        for rank, boxes in side.items():
            ends = np.cumsum([u[box].size for box in boxes]).tolist()
            wires.append((packed := np.empty(ends[-1], u.dtype), rank))
            for box, part in zip(boxes, np.split(packed, ends[:-1]), strict=True):
                pairs.append((part.reshape(u[box].shape), u[box]))
    exchange = _persistent(*buffers)

    def step() -> None:
        for part, view in copies[0]:
            part[...] = view
        exchange()
        for part, view in copies[1]:
            view[...] = part

    yield "by hand", step


def with_cupy(halo: Halo, u: Any) -> tuple[Call, Call]:
    """An update and a reverse sum on a ring of one or two ranks, by one kernel each way.

    All pieces go through one array of indices. They are staged if the MPI cannot read them.
    """
    cupy, cupyx = map(importlib.import_module, ["cupy", "cupyx"])
    gather = cupy.ElementwiseKernel("raw T u, int32 at", "T out", "out = u[at]", "gather")
    scatter = cupy.ElementwiseKernel("T x, int32 at", "raw T u", "u[at] = x", "scatter")
    adding = "atomicAdd(&u[at], x)"
    if u.dtype.kind == "c":
        adding = "double* p = (double*)&u[at]; atomicAdd(p, x.real()); atomicAdd(p + 1, x.imag())"
    add = cupy.ElementwiseKernel("T x, int32 at", "raw T u", adding, "add")

    numbers, pieces = cupy.arange(u.size, dtype="i4").reshape(u.shape), halo.pieces()
    cells = cupy.concatenate([numbers[piece.sent].ravel() for piece in pieces])
    ghosts = cupy.concatenate([numbers[piece.ghost].ravel() for piece in pieces])
    out, into = cupy.empty((2, cells.size), u.dtype)
    is_staged, stream = not is_gpu_aware("cuda"), cupy.cuda.get_current_stream()
    sent, received = cupyx.empty_pinned((2, cells.size), u.dtype) if is_staged else (out, into)
    exchange = _persistent([(sent, pieces[0].dest)], [(received, pieces[0].source)])
    is_alone = world.size == 1

    def step(read: Any, written: Any, write: Any) -> None:
        gather(u, read, out)
        if is_alone:
            write(out, written, u)
            return
        if is_staged:
            out.get(out=sent)
        else:
            stream.synchronize()
        exchange()
        if is_staged:
            into.set(received)
        write(into, written, u)

    return lambda: step(cells, ghosts, scatter), lambda: step(ghosts, cells, add)


def reachable(xp: Any, call: Any, *pairs: tuple[Any, Any], staged: bool = False) -> None:
    """An MPI call on a send and a receive, each as an array and its counts; staged if need be."""
    (sent, sent_counts), (received, counts) = pairs
    if xp is np or (is_gpu_aware("cuda") and not staged):
        xp is np or xp.cuda.get_current_stream().synchronize()
        return call([sent, sent_counts], [received, counts])
    call([sent.get(), sent_counts], [on_host := np.empty(received.shape, received.dtype), counts])
    received.set(on_host)


def in_c(halo: Halo, u: Any) -> Ways:
    """halo_in_c.c, for the halos that it serves."""
    if not (halo.corners and halo.depth <= 3 and u.dtype == "f8"):
        return
    page, slot = 4096, -(-(u.nbytes - 8 * halo.side**3) // 4096) * 4096
    window = MPI.Win.Allocate_shared((page + 2 * slot) * (world.rank == 0), comm=world)
    memory, _ = window.Shared_query(0)
    np.frombuffer(memory, "u1")[:] = 0
    world.Barrier()
    places = np.array([page, page + slot, 256 * world.rank, 256 * (1 - world.rank)])
    shape = halo.side, halo.depth, not halo.grid, world.rank
    job = np.array([u.ctypes.data, *shape, *(places + memory.address), 0])
    step, address = _compiled_step(), job.ctypes.data
    yield "C", lambda _=job: step(address)


@cache
def _compiled_step() -> Any:
    source = Path(__file__).with_name("halo_in_c.c")
    with tempfile.TemporaryDirectory() as folder:
        options = "-O3", "-march=native", "-shared", "-fPIC"
        subprocess.run(["cc", *options, source, "-o", f"{folder}/halo.so"], check=True)
        step = ctypes.CDLL(f"{folder}/halo.so").step
    step.argtypes = [ctypes.c_void_p]
    return step


def star_forest(u: Any, width: int, graphs: list[tuple[Any, Any]]) -> tuple[Call, Call]:
    """PETSc's update and reverse sum, in units of so many elements.

    Each graph is its leaves, and for each of those the rank and the number of its root.
    """
    PETSc, flat, forests = importlib.import_module("petsc4py.PETSc"), u.reshape(-1), []
    for leaves, roots in graphs:
        forests.append(forest := PETSc.SF().create(world))
        indices = leaves.astype(PETSc.IntType), roots.astype(PETSc.IntType).ravel()
        forest.setGraph(u.size // width, *indices)
        forest.setUp()
    element = MPI.Datatype.fromcode(u.dtype.char)
    unit = element if width == 1 else element.Create_contiguous(width).Commit()

    def step(verb: str, op: MPI.Op) -> Call:
        calls = [getattr(each, verb + phase) for phase in ("Begin", "End") for each in forests]
        return lambda: [call(unit, flat, flat, op) for call in calls]

    return step("bcast", MPI.REPLACE), step("reduce", MPI.SUM)


def petsc(halo: Halo, u: Any) -> Iterator[tuple[str, Call, Call | None]]:
    """The update and the sum of star forests whose leaves are the ghosts; and on a grid a DMDA."""
    PETSc = importlib.import_module("petsc4py.PETSc")
    width = math.gcd(halo.side, halo.depth)  # of a unit, which shortens the lists of indices
    units = np.arange(u.size).reshape(u.shape)[..., ::width] // width

    def cells(box: Box) -> Any:
        return units[*box[:2], box[2].start // width : box[2].stop // width].ravel()

    def graph(pieces: list[Piece]) -> tuple[Any, Any]:
        roots = [np.stack(np.broadcast_arrays(p.source, cells(p.sent)), 1) for p in pieces]
        return np.concatenate([cells(piece.ghost) for piece in pieces]), np.concatenate(roots)

    # It drops the indices of a forest that is one box. It sums only in the scalars of its build.
    boxes = [graph([piece]) for piece in halo.pieces()]
    for name, graphs in ("PETSc SF", [graph(halo.pieces())]), ("SF, boxes", boxes):
        update, total = star_forest(u, width, graphs)
        yield name, update, total if u.dtype == PETSc.ScalarType else None
    if halo.grid and u.dtype == PETSc.ScalarType:
        array = PETSc.DMDA().create(
            sizes=(halo.side, halo.side, world.size * halo.side),
            proc_sizes=(1, 1, world.size),
            boundary_type=["periodic"] * 3,
            stencil_type="box" if halo.corners else "star",
            stencil_width=halo.depth,
            comm=world,
        )
        local = PETSc.Vec().createWithArray(u.reshape(-1), comm=PETSc.COMM_SELF)
        yield "DMDA", lambda: array.localToLocal(local, local), None
