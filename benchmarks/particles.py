"""`migrate` and `route`, beside code by hand that moves only the rows that leave."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import transports
from convertor.awareness import is_gpu_aware

from .halo_peers import reachable, world
from .ranks import on_ranks, steps_in_turns
from .timing import Call, Row

# The shape of a row and the dtype, for each array. The first has the ids.
FIELDS = {
    "xv": [((), "i8"), ((3,), "f8"), ((3,), "f8")],
    "soa": [((), "i4"), *[((), "f4")] * 7],
    "wide": [((), "i8"), ((5, 5), "f8")],
}
SIZES = [10**3, 10**4, 10**5, 10**6, 10**7]
# Rows, the share that leaves in a step, the fields, and the dtype of the destinations.
OTHERS = [
    (3000, 0.3, "xv", "i8"),
    (40_000, 0.001, "soa", "i8"),
    (40_000, 0.1, "wide", "i4"),
    (300_000, 0.05, "soa", "f8"),
    (300_000, 0.5, "xv", "i4"),
    (3_000_000, 0.002, "wide", "i8"),
    (3_000_000, 0.1, "soa", "i4"),
]
MANY_RANKS = 64
OTHER = 1 - world.rank


def particles(xp: Any) -> Iterator[Row]:
    yield from on_ranks(2, __name__, xp, side_by_side=True)
    if xp is np:
        yield from on_ranks(MANY_RANKS, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    if world.size == MANY_RANKS:
        yield from (_among_many(count) for count in (1000, 30_000))
        return
    for case in [(count, 0.01, "xv", "i4") for count in SIZES] + OTHERS:
        yield _in_place(xp, *case)
    for count in SIZES:
        yield _into_new_arrays(xp, count)
    for count in SIZES[:-1]:
        yield from _routes(xp, count)


def _filled(xp: Any, ids: Any, fields: str) -> list[Any]:
    """Arrays in which each element has the id of its row."""
    return [
        xp.broadcast_to(ids.reshape(-1, *[1] * len(shape)), (len(ids), *shape)).astype(dtype, "C")
        for shape, dtype in FIELDS[fields]
    ]


def _check(is_right: Any, what: str) -> None:
    if not is_right:
        sys.exit(f"wrong bytes for {what}")


def _swapped(xp: Any, sent: Any, shape: tuple[int, ...], staged: bool) -> Any:
    """What the other rank sends in turn."""

    def exchange(ours: Any, theirs: Any) -> None:
        world.Sendrecv(ours, OTHER, recvbuf=theirs)

    received = xp.empty(shape, sent.dtype)
    reachable(xp, exchange, (sent, sent.size), (received, received.size), staged=staged)
    return received


class Swarm:
    """Arrays with room to spare, whose first `count` rows are particles."""

    def __init__(self, xp: Any, arrays: list[Any], count: int) -> None:
        self.xp, self.arrays, self.count = xp, arrays, count

    def migrate(self, destinations: Any) -> None:
        self.arrays = list(transports.migrate(world, destinations, *self.arrays, overwrite=True))
        self.count = len(self.arrays[0])

    def by_array(self, destinations: Any) -> None:
        """As most codes do it: by indexing, with a message for each array."""
        leaving = self.xp.flatnonzero(destinations != world.rank)
        coming = world.sendrecv(len(leaving), OTHER)
        shapes = [(coming, *each.shape[1:]) for each in self.arrays]
        pairs = zip(self.arrays, shapes, strict=True)
        arrived = [_swapped(self.xp, each[leaving], shape, True) for each, shape in pairs]
        self.fill(self.arrays, leaving, arrived)

    def tuned(self, destinations: Any) -> None:
        """With `take`, one message, a CUDA-aware MPI, and on the host rows as single elements."""
        xp = self.xp
        leaving = xp.flatnonzero(destinations != world.rank)
        world.Sendrecv(np.array(len(leaving)), OTHER, recvbuf=(coming := np.array(0)))
        tables = [each.reshape(len(each), -1) for each in self.arrays]
        if xp is np:
            tables = [each.view(f"V{each.strides[0]}").ravel() for each in tables]
        sent = xp.concatenate([each.take(leaving, 0).ravel().view("u1") for each in tables])
        sizes = [int(coming) * each.strides[0] for each in tables]
        received, arrived = _swapped(xp, sent, (sum(sizes),), False), []
        for each, size in zip(tables, sizes, strict=True):
            arrived.append(received[:size].view(each.dtype).reshape(-1, *each.shape[1:]))
            received = received[size:]
        self.fill(tables, leaving, arrived)

    def among_many(self, destinations: Any) -> None:
        """With `Alltoall` for the counts, and one `Alltoallv`."""
        leaving = np.flatnonzero(destinations != world.rank)
        order = leaving[np.argsort(destinations[leaving], kind="stable")]
        sent = np.bincount(destinations[leaving], minlength=world.size)
        world.Alltoall(sent, coming := np.empty_like(sent))
        record = np.dtype([("", each.dtype, each.shape[1:]) for each in self.arrays])
        out, back = np.empty(len(order), record), np.empty(coming.sum(), record)
        for name, each in zip(record.names or (), self.arrays, strict=True):
            out[name] = each[order]
        size = record.itemsize
        world.Alltoallv([out.view("u1"), sent * size], [back.view("u1"), coming * size])
        self.fill(self.arrays, leaving, [back[name] for name in record.names or ()])

    def fill(self, arrays: list[Any], leaving: Any, arrived: list[Any]) -> None:
        """The rows that arrive fill the holes, and the last rows that stay fill those left."""
        xp, count, filled = self.xp, self.count, min(len(arrived[0]), len(leaving))
        self.count = end = count - len(leaving) + len(arrived[0])
        holes = leaving[filled:]
        if end < count:
            stays = xp.ones(count - end, bool)
            stays[holes[holes >= end] - end] = False
            holes, movers = holes[holes < end], xp.flatnonzero(stays) + end
        for array, rows in zip(arrays, arrived, strict=True):
            array[leaving[:filled]] = rows[:filled]
            if end > count:
                array[count:end] = rows[filled:]
            elif end < count:
                array[holes] = array[movers]


def _race(xp: Any, count: int, fields: str, tables: list[Any], ways: dict[str, Any]) -> Any:
    """The times of some methods of a `Swarm`, whose destinations are those in `tables` in turn."""
    first, swarms, steps = 2 * count * world.rank, [], {}
    for name, way in ways.items():
        room = count if name == "ours" else 2 * count
        swarms.append(Swarm(xp, _filled(xp, xp.arange(first, first + room), fields), count))
        steps[name] = partial(_step, swarms[-1], way, cycle(tables))
    times = steps_in_turns(xp, steps, 5 if count > 10**6 or world.size > 2 else 9)
    for swarm in swarms:
        ids, *others = (each[: swarm.count] for each in swarm.arrays)
        _check(
            all((ids.astype(each.dtype) == each.reshape(len(ids), -1).T).all() for each in others),
            "rows",
        )
        total = world.allreduce(int(ids.sum(dtype="i8")))
        _check(total == world.allreduce(sum(range(first, first + count))), "ids")
    return times


def _step(swarm: Swarm, way: Any, tables: Iterator[Any]) -> None:
    way(swarm, next(tables)[: swarm.count])


def _in_place(xp: Any, count: int, share: float, fields: str, dtype: str) -> Row:
    leaves = np.random.default_rng(world.rank).random((4, 2 * count), "f4") < share
    tables = list(xp.asarray(np.where(leaves, OTHER, world.rank).astype(dtype)))
    ways = {"ours": Swarm.migrate, "by hand": Swarm.by_array, "tuned": Swarm.tuned}
    times = _race(xp, count, fields, tables, ways)
    return Row(f"{count:.0e}-{share:.1%}-{fields}", "in place", 0, times)


def _among_many(count: int) -> Row:
    """A ring, in which a hundredth of the rows goes to each side."""
    steps = np.random.default_rng(world.rank).choice(
        [-1, 0, 1], (4, 2 * count), p=[0.01, 0.98, 0.01]
    )
    ways = {"ours": Swarm.migrate, "Alltoallv": Swarm.among_many}
    times = _race(np, count, "xv", list((world.rank + steps) % world.size), ways)
    return Row(f"{count:.0e} on {world.size}", "ring", 0, times)


def _into_new_arrays(xp: Any, count: int) -> Row:
    """One row in a hundred leaves, and the results are in order."""
    arrays = _filled(xp, xp.arange(count) + count * world.rank, "xv")
    leaves = np.random.default_rng(world.rank).random(count) < 0.01
    destinations = xp.asarray(np.where(leaves, OTHER, world.rank))

    def by_hand(staged: bool = True) -> list[Any]:
        order = xp.argsort(destinations, kind="stable")
        sent = xp.bincount(destinations, minlength=2)
        sent = sent if xp is np else sent.get()
        world.Alltoall(sent, received := np.empty_like(sent))
        total = int(received.sum())
        results = [xp.empty((total, *each.shape[1:]), each.dtype) for each in arrays]
        for array, result, width in zip(arrays, results, (1, 3, 3), strict=True):
            pairs = (array.take(order, 0), sent * width), (result, received * width)
            reachable(xp, world.Alltoallv, *pairs, staged=staged)
        return results

    ways = {"ours": partial(transports.migrate, world, destinations, *arrays), "argsort": by_hand}
    if xp is not np and is_gpu_aware("cuda") and count < 10**5:  # from there on it is far slower
        ways["CUDA-aware"] = partial(by_hand, False)
    _check(all(map(xp.array_equal, ways["ours"](), by_hand())), "migrate")
    times = steps_in_turns(xp, ways, 3 if count > 10**6 else 9)
    return Row(f"{count:.0e}", "new", sum(each.nbytes for each in arrays), times)


def _routes(xp: Any, count: int) -> Iterator[Row]:
    """Copies of a tenth of the rows go out, and are summed back: new rows, or the same."""
    rng, x = np.random.default_rng(world.rank), xp.ones((count, 3))
    lists = [xp.asarray(np.sort(rng.choice(count, count // 10, replace=False))) for _ in range(40)]
    chosen, copies, total = cycle(lists), xp.empty((count // 10, 3)), xp.zeros_like(x)

    def by_hand() -> Any:
        rows = next(chosen)
        copies = _swapped(xp, x[rows], (world.sendrecv(len(rows), OTHER), 3), True)
        total = xp.zeros_like(x)
        total[rows] += _swapped(xp, copies, (len(rows), 3), True)
        return total

    def routed() -> Any:
        plan = transports.route(world, OTHER, x, rows=next(chosen))
        return plan.reversed(op="sum").apply(plan.apply(x))

    _check(by_hand().sum() == routed().sum() == copies.size, "route")
    yield Row(
        f"{count:.0e}", "route", 0, steps_in_turns(xp, {"ours": routed, "by hand": by_hand}, 9)
    )

    def kept_by_hand() -> None:
        copies = _swapped(xp, x.take(lists[0], 0), (count // 10, 3), False)
        total[lists[0]] += _swapped(xp, copies, copies.shape, False)

    def kept(via: str | None) -> Call:
        plan = transports.route(world, OTHER, x, rows=lists[0], via=via)
        back = plan.reversed(op="sum")
        return lambda: (plan(x, copies), back(total, copies))

    ways = {"ours": kept(None), "ours, via": kept("shared" if xp is np else "ipc")}
    yield Row(f"{count:.0e}", "kept", 0, steps_in_turns(xp, ways | {"by hand": kept_by_hand}, 9))
