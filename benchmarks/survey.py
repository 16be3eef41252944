"""The calls that no other section times, each on the interior of a plane, beside code by hand.

The code by hand reuses its buffers, which for a GPU are pinned. Both must leave the same bytes.
"""

import importlib
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor
import transports

from .ranks import agreeing, on_ranks, steps_in_turns
from .timing import Call, Row

SHAPES = (9, 13), (90, 130), (1100, 1300)

world = MPI.COMM_WORLD
peer = 1 - world.rank
Ways = Iterator[tuple[str, Call, Call]]  # a name, our call, and the same by hand


class Planes:
    """A `source` view and a `target` view, and the host buffers that the code by hand uses."""

    def __init__(self, xp: Any, shape: tuple[int, int]) -> None:
        self.xp = xp
        planes = xp.arange(2.0 * (shape[0] + 2) * (shape[1] + 3)).reshape(2, shape[0] + 2, -1)
        self.source, self.target = (planes + world.rank / 2)[:, 1:-1, 1:-2]
        empty = np.empty if xp is np else importlib.import_module("cupyx").empty_pinned
        self.sent, self.received = empty((2, *shape), "f8")
        self.on_device = xp.empty(shape)

    def packed(self, view: Any) -> Any:
        if self.xp is np:
            self.sent[...] = view
            return self.sent
        self.on_device[...] = view
        return self.on_device.get(out=self.sent)

    def arrived(self) -> Any:
        if self.xp is np:
            return self.received
        self.on_device.set(self.received)
        return self.on_device

    def by_hand(self, call: Callable[[Any, Any], object], sent: Any = None) -> Call:
        """A step that packs a view if it has one, calls with both buffers, and unpacks."""

        def step() -> None:
            call(None if sent is None else self.packed(sent), self.received)
            self.target[...] = self.arrived()

        return step


def survey(xp: Any) -> Iterator[Row]:
    yield from on_ranks(2, __name__, xp, side_by_side=True)


def rows(xp: Any) -> Iterator[Row]:
    for shape in SHAPES:
        planes = Planes(xp, shape)
        for group in local, messages, collectives, windows, files:
            for name, ours, by_hand in group(planes):
                steps = agreeing({"ours": ours, "by hand": by_hand}, planes.target, -1)
                yield Row(name, "", planes.target.nbytes, steps_in_turns(xp, steps, 7))


def local(planes: Planes) -> Ways:
    xp, a, b = planes.xp, planes.source, planes.target
    flat, half = a.copy(), len(a) // 2
    rows = xp.asarray(np.random.default_rng(0).permutation(len(a)))
    yield "copy", lambda: convertor.copy(b, a), lambda: xp.copyto(b, a)
    yield "unpack, sum", lambda: convertor.unpack(flat, b, "sum"), lambda: xp.add(b, flat, out=b)
    yield "Convertor", lambda: convertor.Convertor(b).unpack(flat), lambda: xp.copyto(b, flat)
    yield (
        "take",
        lambda: convertor.unpack(flat, convertor.take(b, rows)),
        lambda: b.__setitem__(rows, flat),
    )
    yield (
        "copy of a take",
        lambda: convertor.copy(b, convertor.take(a, rows)),
        lambda: xp.copyto(b, a[rows]),
    )
    yield (
        "copy of a concat",
        lambda: convertor.copy(b, convertor.concat(a[half:], a[:half])),
        lambda: xp.concatenate([a[half:], a[:half]], out=b),
    )


def messages(planes: Planes) -> Ways:
    comm, a, b, by_hand = transports.wrap(world), planes.source, planes.target, planes.by_hand

    def swap(on: Any, sent: Any, received: Any) -> None:
        on.Sendrecv(sent, peer, 0, received, peer)

    def matched(on: Any, sent: Any, received: Any) -> None:
        request = on.Issend(sent, peer)
        on.Mprobe(peer).Recv(received)
        request.Wait()

    def summed() -> None:
        swap(world, planes.packed(a), planes.received)
        b.__iadd__(planes.arrived())

    yield "Sendrecv", lambda: swap(comm, a, b), by_hand(lambda *both: swap(world, *both), a)
    yield "Sendrecv, sum", lambda: comm.Sendrecv(a, peer, 0, b, peer, op="sum"), summed
    yield "Mprobe", lambda: matched(comm, a, b), by_hand(lambda *both: matched(world, *both), a)
    ours = [comm.Recv_init(b, peer), comm.Send_init(a, peer)]
    theirs = [world.Recv_init(planes.received, peer), world.Send_init(planes.sent, peer)]
    yield (
        "Startall",
        lambda: (transports.Prequest.Startall(ours), transports.Request.Waitall(ours)),
        by_hand(lambda *_: (MPI.Prequest.Startall(theirs), MPI.Request.Waitall(theirs)), a),
    )
    replace = by_hand(lambda *both: swap(world, *both), b)
    yield (
        "Sendrecv_replace",
        lambda: (b[0].fill(peer), comm.Sendrecv_replace(b, peer, 0, peer)),
        lambda: (b[0].fill(peer), replace()),
    )


def collectives(planes: Planes) -> Ways:
    comm, a, b, by_hand = transports.wrap(world), planes.source, planes.target, planes.by_hand
    yield (
        "Allreduce, in place",
        lambda: comm.Allreduce(MPI.IN_PLACE, b, MPI.PROD),
        by_hand(lambda *both: world.Allreduce(*both, MPI.PROD), b),
    )
    yield "Iscan", lambda: comm.Iscan(a, b).Wait(), by_hand(lambda *x: world.Iscan(*x).Wait(), a)


def windows(planes: Planes) -> Ways:
    a, b, by_hand = planes.source, planes.target, planes.by_hand
    win, plain = (MPI.Win.Allocate(a.nbytes, 8, comm=world) for _ in range(2))
    win = transports.wrap(win)

    def there_and_back(on: Any, put: str, sent: Any, received: Any) -> None:
        on.Lock(peer)
        getattr(on, put)(sent, peer, *[None, MPI.MAX] * (put == "Accumulate"))
        on.Flush(peer)
        on.Get(received, peer)
        on.Unlock(peer)

    for put in "Put", "Accumulate":
        yield (
            f"{put}, Get",
            lambda put=put: there_and_back(win, put, a, b),
            by_hand(lambda *both, put=put: there_and_back(plain, put, *both), a),
        )
    win.Free(), plain.Free()


def files(planes: Planes) -> Ways:
    a, b, by_hand = planes.source, planes.target, planes.by_hand
    with tempfile.TemporaryDirectory() as folder:
        plain = MPI.File.Open(world, f"{world.bcast(folder)}/a", MPI.MODE_CREATE | MPI.MODE_RDWR)
        file, offset = transports.wrap(plain), world.rank * a.nbytes
        file.Write_at_all(offset, a)
        plain.Sync(), world.Barrier()
        for name in "Read_at", "Read_at_all":
            ours, theirs = getattr(file, name), getattr(plain, name)
            yield (
                name,
                lambda read=ours: read(offset, b),
                by_hand(lambda _, into, read=theirs: read(offset, into)),
            )
        plain.Close()
        world.Barrier()
