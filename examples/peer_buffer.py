"""A producer writes frames straight into a window of a consumer's buffer on the GPU.

Only a handle and markers go through MPI, and neither host waits for its GPU until the end. Rank 0
consumes and the last rank produces, so one rank alone does both. They must share a node.

    mpiexec -n 2 python examples/peer_buffer.py
"""

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI

import convertor

if len(ARRAY_LIBRARIES) == 1:
    print("this example needs a GPU")
    raise SystemExit

import cupy

FRAMES, WINDOW = 20, np.s_[100:580, 200:840, :3]

comm, sends = MPI.COMM_WORLD, []
consumer, producer = 0, comm.size - 1
pattern = cupy.arange(480 * 640 * 3, dtype="i4").reshape(480, 640, 3)


def tell(rank, what):
    sends.append(comm.isend(what, rank))


if comm.rank == consumer:
    screen, exposure = cupy.zeros((2, 720, 1280, 4), "i4")
    handle = convertor.export(screen[WINDOW])
    tell(producer, handle)
if comm.rank == producer:
    window = convertor.attach(comm.recv(source=consumer))

for frame in range(FRAMES):
    if comm.rank == consumer:
        tell(producer, convertor.Marker())  # the window is free from here on
    if comm.rank == producer:
        comm.recv(source=consumer).wait()
        convertor.copy(window, pattern)
        window.array[...] += frame  # a kernel of CuPy's, on the consumer's memory
        tell(consumer, convertor.Marker())
    if comm.rank == consumer:
        comm.recv(source=producer).wait()
        exposure += screen

if comm.rank == consumer:
    exposure[WINDOW] -= FRAMES * pattern + sum(range(FRAMES))
    if exposure.any():
        raise SystemExit("the frames that arrived differ from those that were drawn")
    print(f"all {FRAMES} frames arrived intact")
MPI.Request.waitall(sends)
comm.Barrier()  # markers and the export must outlast their use
if comm.rank == consumer:
    handle.close()
