"""A memcpy module for a DMA engine that copies only contiguous bytes, and a send that uses it.

A thread stands in for the engine. To have the module found without `register`, name it in your
package's pyproject.toml:

    [project.entry-points."convertor.memcpy"]
    dma = "custom_memcpy:Dma"

    mpiexec -n 2 python examples/custom_memcpy.py
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import convertor


class Transfer:
    def __init__(self, future):
        self.test, self.wait = future.done, future.result


class Dma(convertor.memcpy.Copier):
    name = "dma"
    priority = 60  # above `host`, so that it is chosen
    memories = (("host", "host"),)

    def __init__(self):
        self.engine, self.transfers = ThreadPoolExecutor(1), 0

    def copy(self, target, source, nbytes):
        self.transfers += 1
        return Transfer(self.engine.submit(ctypes.memmove, target, source, nbytes))


def main():
    import libraries  # noqa: F401 (it takes a GPU, which a CUDA-aware MPI may need to start)
    from mpi4py import MPI

    import transports

    dma = Dma()
    convertor.memcpy.register(dma)

    comm = transports.wrap(MPI.COMM_WORLD)
    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    u = np.arange(64.0).reshape(8, 8) + 100 * comm.rank
    comm.Sendrecv(u[:, -2], right, recvbuf=u[:, 0], source=left)

    if not np.array_equal(u[:, 0], np.arange(6, 64, 8) + 100 * left):
        raise SystemExit("the column is wrong")
    if comm.rank == 0:
        print(convertor.explain(u[:, 0]))
        print(f"the column arrived, after {dma.transfers} transfers")


if __name__ == "__main__":
    main()
