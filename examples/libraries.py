"""NumPy, and CuPy on this rank's GPU if there is one.

Import this before mpi4py.MPI: Open MPI 5 leaves out its shared-memory CUDA transport unless the
process has a CUDA context when MPI starts.
"""

import os

import numpy as np

LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
ARRAY_LIBRARIES = [np]

try:
    import cupy
except ImportError:
    pass
else:
    if cupy.is_available():
        rank = next((int(os.environ[name]) for name in LOCAL_RANK if name in os.environ), 0)
        cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
        cupy.cuda.Device().synchronize()
        ARRAY_LIBRARIES.append(cupy)
