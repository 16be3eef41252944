"""Whole exchanges of views, written the obvious way, beside the code by hand that they replace.

Every step slices its views afresh, as a program does. The code by hand reuses its buffers, which
for a GPU are pinned. Every way's result is checked.
"""

import importlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

import transports
from convertor import concat, take
from convertor.awareness import is_gpu_aware

from .ranks import on_ranks, steps_in_turns
from .timing import Call, Row

world = MPI.COMM_WORLD
peer = (world.rank + 1) % world.size


class Exchange(NamedTuple):
    nbytes: int  # that a rank sends
    by_hand: Call
    by_views: Callable[[Any], object]  # takes a communicator
    is_right: Callable[[Call], bool]  # runs a step, and checks it
    others: tuple[tuple[str, Call], ...] = ()  # more ways by hand, with their names


def messages(xp: Any) -> Iterator[Row]:
    if xp is not np:
        yield from on_ranks(1, __name__, xp)
    yield from on_ranks(2, __name__, xp, side_by_side=True)


def rows(xp: Any) -> Iterator[Row]:
    cases: dict[str, Callable[[Any], Exchange]] = {}
    for n, fields in itertools.product((8, 32, 128), (1, 3)):
        cases[f"halo-{n}^3-x{fields}"] = partial(halo, (n,) * 3, "f8", fields)
    cases["halo-uneven-f4"] = partial(halo, (12, 50, 21), "f4", 2, depth=2)
    cases["halo-2d-c16"] = partial(halo, (100, 300), "c16", 1)
    cases["halo-typed"] = partial(halo, (16,) * 3, "f8", 1, named=MPI.DOUBLE)
    cases |= {f"migrate-{n}": partial(migration, n) for n in (64, 1024, 16384)}
    cases |= {f"allreduce-{n}": partial(reduction, n) for n in (8, 32, 128)}
    if xp is np:
        cases["contiguous-send"] = partial(contiguous, collective=False)
        cases["contiguous-sum"] = partial(contiguous, collective=True)

    comms = {"ours": transports.wrap(world.Dup()), "ours, connect": transports.connect(world)}
    for case, make in cases.items():
        exchange = make(xp)
        steps = {name: _through(exchange.by_views, comm) for name, comm in comms.items()}
        steps |= {"by hand": exchange.by_hand, **dict(exchange.others)}
        for name, step in steps.items():
            if not exchange.is_right(step):
                raise SystemExit(f"wrong bytes for {case}, {name}")
        yield Row(case, f"on {world.size}", exchange.nbytes, steps_in_turns(xp, steps))


def _through(by_views: Callable[[Any], object], comm: Any) -> Call:
    return by_views.__get__(comm)  # unlike a partial, it costs no more than a call by hand


def _on_host(xp: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    empty = np.empty if xp is np else importlib.import_module("cupyx").empty_pinned
    return empty(shape, dtype)


def halo(
    inner: tuple[int, ...], dtype: str, fields: int, xp: Any, depth: int = 1, named: Any = None
) -> Exchange:
    """A send and a receive for each neighbour, of one box of every field."""
    sent = slice(depth, 2 * depth), slice(depth, -depth), slice(-2 * depth, -depth)
    ghost = slice(-depth, None), slice(depth, -depth), slice(0, depth)
    directions = [d for d in itertools.product(range(3), repeat=len(inner)) if set(d) != {1}]
    boxes = [[tuple(side[k] for k in d) for side in (sent, ghost)] for d in directions]
    shape = np.add(inner, 2 * depth).tolist()

    def start(rank: int) -> list[Any]:
        cells = xp.arange(np.prod(shape)).reshape(shape)
        return [(cells + rank / 2 + field / 8).astype(dtype) for field in range(fields)]

    us, gpu = start(world.rank), xp is not np
    shapes = [(fields, *us[0][box].shape) for box, _ in boxes]
    buffers = [(_on_host(xp, s, dtype), _on_host(xp, s, dtype), xp.empty(s, dtype)) for s in shapes]

    def by_hand() -> None:
        requests = [world.Irecv(into, peer, tag) for tag, (into, _, _) in enumerate(buffers)]
        for tag, ((box, _), (_, out, device)) in enumerate(zip(boxes, buffers, strict=True)):
            for field, u in enumerate(us):
                (device if gpu else out)[field] = u[box]
            if gpu:
                device.get(out=out)
            requests.append(world.Isend(out, peer, tag))
        MPI.Request.Waitall(requests)
        for (_, box), (into, _, device) in zip(boxes, buffers, strict=True):
            if gpu:
                device.set(into)
            for field, u in enumerate(us):
                u[box] = (device if gpu else into)[field]

    sizes = [int(np.prod(each)) for each in shapes]
    whole, staged = xp.empty((2, sum(sizes)), dtype), _on_host(xp, (2, sum(sizes)), dtype)
    leaving, arriving = (
        [list(part.reshape(s)) for part, s in zip(parts, shapes, strict=True)]
        for parts in (xp.split(side, np.cumsum(sizes)[:-1].tolist()) for side in whole)
    )

    def in_one_buffer(is_staged: bool, out: Any, into: Any) -> None:
        """All boxes go to one rank, so one message can have them all."""
        for (box, _), parts in zip(boxes, leaving, strict=True):
            for u, part in zip(us, parts, strict=True):
                part[...] = u[box]
        if is_staged:
            world.Sendrecv(out.get(out=staged[0]), peer, 0, staged[1], peer)
            into.set(staged[1])
        else:
            xp.cuda.get_current_stream().synchronize()
            world.Sendrecv(out, peer, 0, into, peer)
        for (_, box), parts in zip(boxes, arriving, strict=True):
            for u, part in zip(us, parts, strict=True):
                u[box] = part

    others = [("one buffer", partial(in_one_buffer, True, *whole))] if gpu else []
    if gpu and is_gpu_aware("cuda"):
        others.append(("one, direct", partial(in_one_buffer, False, *whole)))
    cut = us[0].__getitem__ if fields == 1 else lambda box: concat(*[u[box] for u in us])
    message = cut if named is None else lambda box: [cut(box), named]

    def by_views(comm: Any) -> None:
        requests = [comm.Irecv(message(box), peer, tag) for tag, (_, box) in enumerate(boxes)]
        requests += [comm.Isend(message(box), peer, tag) for tag, (box, _) in enumerate(boxes)]
        transports.Request.Waitall(requests)

    def is_right(step: Call) -> bool:
        wanted = start(world.rank)
        for u, mine, theirs in zip(us, wanted, start(peer), strict=True):
            u[...] = mine
            for source, target in boxes:
                mine[target] = theirs[source]
        step()
        return all(map(xp.array_equal, us, wanted))

    return Exchange(whole[0].nbytes, by_hand, by_views, is_right, tuple(others))


def migration(n: int, xp: Any) -> Exchange:
    """About `n` rows of three fields leave, other ones on every step."""
    rng = np.random.default_rng(0)
    on_host = rng.random((100 * n, 3)), rng.random((100 * n, 3), "f4"), np.arange(100 * n)
    fields = [xp.asarray(field) for field in on_host]
    chosen = [np.sort(rng.choice(100 * n, n + more, replace=False)) for more in range(60)]
    leavers, last = itertools.cycle([xp.asarray(each) for each in chosen]), []
    buffers = [_on_host(xp, (2, n + 60, *field.shape[1:]), field.dtype) for field in fields]

    def arrivals() -> list[Any]:
        rows = next(leavers)
        last[:] = rows, [xp.empty((len(rows), *f.shape[1:]), f.dtype) for f in fields]
        return last

    def by_hand() -> None:
        rows, arrays = arrivals()
        for field, array in zip(fields, arrays, strict=True):
            world.Sendrecv(field.take(rows, 0), peer, 0, array, peer)

    def by_hand_staged() -> None:
        rows, arrays = arrivals()
        for field, array, buffer in zip(fields, arrays, buffers, strict=True):
            out, into = buffer[:, : len(rows)]
            world.Sendrecv(field.take(rows, 0).get(out=out), peer, 0, into, peer)
            array.set(into)

    def by_views(comm: Any) -> None:
        rows, arrays = arrivals()
        comm.Sendrecv(concat(*[take(f, rows) for f in fields]), peer, 0, concat(*arrays), peer)

    def is_right(step: Call) -> bool:
        step()
        return all(xp.array_equal(f[last[0]], a) for f, a in zip(fields, last[1], strict=True))

    nbytes = sum(field[:n].nbytes for field in fields)
    return Exchange(nbytes, by_hand if xp is np else by_hand_staged, by_views, is_right)


def reduction(n: int, xp: Any) -> Exchange:
    """The sum of a short column, into the next one."""
    u, device = xp.ones((n, 3)), xp.empty(n)
    mine, total = _on_host(xp, (2, n), "f8")

    def by_hand() -> None:
        world.Allreduce(u[:, 0].copy(), total)
        u[:, 1] = total

    def by_hand_staged() -> None:
        world.Allreduce(u[:, 0].copy().get(out=mine), total)
        device.set(total)
        u[:, 1] = device

    def by_views(comm: Any) -> None:
        comm.Allreduce(u[:, 0], u[:, 1])

    def is_right(step: Call) -> bool:
        u[:, 1] = 0
        step()
        return bool((u[:, 1] == world.size).all())

    return Exchange(total.nbytes, by_hand if xp is np else by_hand_staged, by_views, is_right)


def contiguous(xp: Any, *, collective: bool) -> Exchange:
    """What a program pays on calls that never needed this library."""
    a, b = xp.ones(4), xp.zeros(4)

    def summed(comm: Any) -> None:
        comm.Allreduce(a, b, MPI.MAX)

    def sent(comm: Any) -> None:
        transports.Request.Waitall([comm.Irecv(b, peer), comm.Isend(a, peer)])

    def sent_by_mpi4py(comm: Any) -> None:
        MPI.Request.Waitall([comm.Irecv(b, peer), comm.Isend(a, peer)])

    def is_right(step: Call) -> bool:
        b[:] = 0
        step()
        return bool(b.all())

    ours, theirs = (summed, summed) if collective else (sent, sent_by_mpi4py)
    return Exchange(a.nbytes, _through(theirs, world), ours, is_right)
