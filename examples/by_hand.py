"""Exchanges with plain mpi4py, written with care, for the examples to be timed beside."""

import numpy as np
from mpi4py import MPI


def on_host(xp, shape, dtype):
    """Pinned, for a GPU."""
    if xp is np:
        return np.empty(shape, dtype)
    import cupyx

    return cupyx.empty_pinned(shape, dtype)


class Exchange:
    """Sends and receives, each as (index, rank, tag), through buffers that are reused."""

    def __init__(self, xp, comm, source, sends, target, receives):
        self.xp, self.comm = xp, comm
        self.sends, self.receives = (
            [(i, on_host(xp, array[i].shape, array.dtype), *peer) for i, *peer in pieces]
            for array, pieces in ((source, sends), (target, receives))
        )

    def Start(self, source, target=None):
        self.target = source if target is None else target
        self.requests = [self.comm.Irecv(*message) for _, *message in self.receives]
        for index, buffer, rank, tag in self.sends:
            if self.xp is np:
                buffer[...] = source[index]
            else:
                source[index].get(out=buffer)
            self.requests.append(self.comm.Isend(buffer, rank, tag))

    def Wait(self, add=False):
        MPI.Request.Waitall(self.requests)
        for index, buffer, _, _ in self.receives:
            if add:
                self.target[index] += self.xp.asarray(buffer)
            else:
                self.target[index] = self.xp.asarray(buffer)

    def __call__(self, *arrays, add=False):
        self.Start(*arrays)
        self.Wait(add)


def halo_pieces(cart):
    """The sends and the receives of a periodic halo that is one cell deep."""
    sent, ghost = (
        [slice(1, 2), slice(1, -1), slice(-2, -1)],
        [slice(-1, None), slice(1, -1), slice(1)],
    )
    sends, receives = [], []
    for tag, way in enumerate(np.ndindex(*[3] * cart.ndim)):
        if set(way) != {1}:
            for pieces, sides, sign in (sends, sent, 1), (receives, ghost, -1):
                rank = cart.Get_cart_rank(cart.coords + sign * (np.array(way) - 1))
                pieces.append((tuple(sides[k] for k in way), rank, tag))
    return sends, receives


def fetched(xp, array):
    return array if xp is np else xp.asnumpy(array)


class Migration:
    """Sends only the rows that leave, and fills their holes. A negative destination drops a row."""

    def __init__(self, xp, comm):
        self.xp, self.comm, self.stores = xp, comm, []

    def __call__(self, destinations, *arrays):
        xp, count = self.xp, len(destinations)
        holes = xp.flatnonzero(destinations != self.comm.rank)
        ranks = fetched(xp, destinations[holes]).astype(int)
        order = np.argsort(ranks, kind="stable")[np.count_nonzero(ranks < 0) :]
        sent = np.bincount(ranks[order], minlength=self.comm.size)
        self.comm.Alltoall(sent, received := np.empty_like(sent))
        leaving, coming = holes[xp.asarray(order)], int(received.sum())
        end = count - len(holes) + coming
        if not self.stores or end > len(self.stores[0]):
            self.stores = [
                xp.concatenate([a, xp.empty_like(a, shape=(end, *a.shape[1:]))]) for a in arrays
            ]

        places = xp.concatenate([holes, xp.arange(count, max(count, end))])
        if end < count:  # the last rows that stay fill the holes that are left
            stays = xp.ones(count - end, bool)
            stays[holes[holes >= end] - end] = False
            movers = xp.flatnonzero(stays) + end
        for store in self.stores:
            width = int(np.prod(store.shape[1:]))
            arrived = np.empty((coming, *store.shape[1:]), store.dtype)
            packed = fetched(xp, store.take(leaving, 0))
            self.comm.Alltoallv([packed, sent * width], [arrived, received * width])
            store[places[:coming]] = xp.asarray(arrived)
            if end < count:
                store[places[coming : coming + len(movers)]] = store[movers]
        return [store[:end] for store in self.stores]


class Borders:
    """Copies of some rows for the rank below, on a ring, and sums from there."""

    def __init__(self, xp, comm):
        self.xp, self.comm = xp, comm
        self.below, self.above = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size

    def choose(self, array, mask):
        self.rows = self.xp.flatnonzero(mask)
        count = self.comm.sendrecv(len(self.rows), self.below, source=self.above)
        return count, self.fetch, self.add_back

    def fetch(self, array, ghosts):
        ghosts[...] = self.shifted(array.take(self.rows, 0), self.below, self.above, len(ghosts))

    def add_back(self, array, ghosts):
        array[self.rows] += self.shifted(ghosts, self.above, self.below, len(self.rows))

    def shifted(self, rows, dest, source, count):
        arrived = np.empty((count, *rows.shape[1:]), rows.dtype)
        self.comm.Sendrecv(fetched(self.xp, rows), dest, 0, arrived, source)
        return self.xp.asarray(arrived)
