"""Times for the examples to print."""

import statistics
import time

import numpy as np
from mpi4py import MPI


def microseconds(xp, calls, rounds):
    """The median time of each call, taken in turns, as text."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            MPI.COMM_WORLD.Barrier()
            start = time.perf_counter()
            call()
            if xp is not np:
                xp.cuda.get_current_stream().synchronize()
            times[name].append(time.perf_counter() - start)
    return ", ".join(f"{name} {1e6 * statistics.median(t):.0f} us" for name, t in times.items())
