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


def migrate(xp, comm, destinations, *arrays):
    """A sort by destination, and an `Alltoallv` for each array."""
    fetch = np.asarray if xp is np else xp.asnumpy
    order = xp.argsort(destinations, kind="stable")
    sent = (
        fetch(xp.bincount(destinations, minlength=comm.size))
        if len(order)
        else np.zeros(comm.size, int)
    )
    comm.Alltoall(sent, received := np.empty_like(sent))
    results = []
    for array in arrays:
        width = int(np.prod(array.shape[1:]))
        result = np.empty((received.sum(), *array.shape[1:]), array.dtype)
        comm.Alltoallv([fetch(array.take(order, 0)), sent * width], [result, received * width])
        results.append(xp.asarray(result))
    return results
