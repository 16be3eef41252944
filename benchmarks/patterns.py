"""Each pattern on two ranks, beside the code that it replaces. Every way's result is checked."""

import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import transports
from convertor.awareness import is_gpu_aware

from .halo_peers import Halo, world
from .plans import planned
from .ranks import on_ranks, steps_in_turns
from .timing import Call, Row

OTHER = 1 - world.rank


def patterns(xp: Any) -> Iterator[Row]:
    return on_ranks(2, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    cart = world.Create_cart([2, 1, 1], [True] * 3)
    for side, depth in (16, 1), (64, 2), (128, 3):
        halo = Halo(side, depth, corners=True, grid=True)
        u, v = halo.field(xp, world.rank), halo.field(xp, world.rank)
        ways = {"ours": transports.halo(cart, u, width=depth)}
        ways["written out"] = planned(transports.wrap(cart), halo, v, arrays=[v])
        ways["ours"](), ways["written out"]()
        _check(xp.array_equal(u, v), "halo")
        times = steps_in_turns(xp, {name: partial(way, u) for name, way in ways.items()}, 25)
        yield Row("halo", f"{side}^3", 0, times)
    for side in 64, 128, 256, 512:
        yield from _transposes(xp, side)
    for count in 10**3, 10**4, 10**5, 10**6:
        yield _ghosts(xp, count)
    for count in 10**3, 10**4, 10**5, 10**6, 10**7:
        yield _migration(xp, count)


def _check(is_right: Any, what: str) -> None:
    if not is_right:
        sys.exit(f"wrong bytes for {what}")


def _alike(xp: Any, ways: dict[str, Call], result: Any, what: str) -> None:
    """Each way must write the same into an array."""
    first = None
    for way in ways.values():
        result[...] = 0
        way()
        first = result.copy() if first is None else first
        _check(xp.array_equal(result, first) and result.any(), what)


def _reachable(xp: Any, call: Any, *pairs: tuple[Any, Any], staged: bool = False) -> None:
    """An MPI call on a send and a receive, each as an array and its counts; staged if need be."""
    (sent, sent_counts), (received, counts) = pairs
    if xp is np or (is_gpu_aware("cuda") and not staged):
        xp is np or xp.cuda.get_current_stream().synchronize()
        return call([sent, sent_counts], [received, counts])
    call([sent.get(), sent_counts], [on_host := np.empty(received.shape, received.dtype), counts])
    received.set(on_host)


def _transposes(xp: Any, n: int) -> Iterator[Row]:
    """From slabs along the first axis of a complex cube to slabs along the second."""
    half, start = n // 2, n // 2 * world.rank
    src = xp.arange(half * n * n, dtype=complex).reshape(half, n, n) + 1j * world.rank
    dst = xp.empty((n, half, n), complex)
    make = partial(transports.redistribute, world, src, (start, 0, 0), dst, (0, start, 0))

    def types() -> list[list[MPI.Datatype]]:
        subarray = MPI.C_DOUBLE_COMPLEX.Create_subarray
        return [
            [
                subarray(array.shape, (half, half, n), np.roll([at, 0, 0], axis)).Commit()
                for at in (0, half)
            ]
            for array, axis in ((src, 1), (dst, 0))
        ]

    def by_types(sent: list[MPI.Datatype], received: list[MPI.Datatype]) -> None:
        world.Alltoallw([src, sent], [dst, received])

    def once_by_types() -> None:
        by_types(*(made := types()))
        for each in made[0] + made[1]:
            each.Free()

    def by_hand(packed: Any) -> None:
        packed[...] = src.reshape(half, 2, half, n).swapaxes(0, 1)
        _reachable(xp, world.Alltoall, (packed, packed.size // 2), (dst, dst.size // 2))

    peer = (
        partial(by_types, *types())
        if xp is np
        else partial(by_hand, xp.empty((2, half, half, n), complex))
    )
    _alike(xp, ways := {"ours": make(), "peer": peer}, dst, "redistribute")
    rounds, note = 3 if n > 256 else 9, "Alltoallw" if xp is np else "CuPy and Alltoall"
    yield Row("redistribute", f"{n}^3", src.nbytes, steps_in_turns(xp, ways, rounds), note)
    if xp is np:
        ways = {"ours": lambda: make()(), "peer": once_by_types}
        yield Row("made for once", f"{n}^3", src.nbytes, steps_in_turns(xp, ways, rounds), note)


def _ghosts(xp: Any, count: int) -> Row:
    """A tenth of the other rank's doubles, into the rows after one's own."""
    owned = 10 * count
    u = xp.arange(owned + count) + world.rank / 2
    rows, owners = np.arange(owned, len(u)), np.full(count, OTHER)
    sources = np.sort(np.random.default_rng(world.rank).choice(owned, count, replace=False))
    wanted, packed = xp.asarray(world.sendrecv(sources, OTHER)), xp.empty(count)

    def exchange(sent: Any, received: Any) -> None:
        world.Sendrecv(sent, OTHER, recvbuf=received)

    def by_hand() -> None:
        u.take(wanted, out=packed, **({"mode": "clip"} if xp is np else {}))
        _reachable(xp, exchange, (packed, count), (u[owned:], count))

    ways = {"ours": transports.ghosts(world, u, rows=rows, owners=owners, sources=sources)}
    ways["by hand"] = by_hand
    if xp is np and importlib.util.find_spec("petsc4py"):
        PETSc = importlib.import_module("petsc4py.PETSc")
        forest, given = PETSc.SF().create(world), (MPI.DOUBLE, u, u, MPI.REPLACE)
        roots = np.stack([owners, sources], 1).astype(PETSc.IntType).ravel()
        forest.setGraph(len(u), rows.astype(PETSc.IntType), roots)
        ways["PETSc SF"] = lambda: (forest.bcastBegin(*given), forest.bcastEnd(*given))
    _alike(xp, ways, u[owned:], "ghosts")
    return Row("ghosts", f"{count:.0e}", 8 * count, steps_in_turns(xp, ways))


def _migration(xp: Any, count: int) -> Row:
    """Three fields, of whose rows one in a hundred leaves."""
    rng = np.random.default_rng(world.rank)
    on_host = rng.random((count, 3)), rng.random((count, 3), "f4"), np.arange(count)
    fields = [xp.asarray(field) for field in on_host]
    destinations = xp.asarray(np.where(rng.random(count) < 0.01, OTHER, world.rank))

    def by_hand(staged: bool = True) -> list[Any]:
        order = xp.argsort(destinations, kind="stable")
        sent = xp.bincount(destinations, minlength=2)
        sent = sent if xp is np else sent.get()
        world.Alltoall(sent, received := np.empty_like(sent))
        total = int(received.sum())
        results = [xp.empty((total, *field.shape[1:]), field.dtype) for field in fields]
        for field, result, width in zip(fields, results, (3, 3, 1), strict=True):
            pairs = (field.take(order, 0), sent * width), (result, received * width)
            _reachable(xp, world.Alltoallv, *pairs, staged=staged)
        return results

    ways = {"ours": partial(transports.migrate, world, destinations, *fields), "by hand": by_hand}
    if xp is not np and is_gpu_aware("cuda") and count < 10**5:  # from there on it is far slower
        ways["CUDA-aware"] = partial(by_hand, False)
    _check(all(map(xp.array_equal, ways["ours"](), by_hand())), "migrate")
    times = steps_in_turns(xp, ways, 3 if count > 10**6 else 9)
    return Row("migrate", f"{count:.0e}", sum(field.nbytes for field in fields), times)
