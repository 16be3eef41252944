"""Times for the examples to print."""

import statistics
import time

from mpi4py import MPI


def microseconds(xp, calls, rounds):
    """The median time of each call, taken in turns, as text."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            MPI.COMM_WORLD.Barrier()
            start = time.perf_counter()
            call()
            if xp.__name__ == "cupy":
                xp.cuda.get_current_stream().synchronize()
            times[name].append(time.perf_counter() - start)
    return ", ".join(f"{name} {1e6 * statistics.median(t):.0f} us" for name, t in times.items())


def report(xp, is_right, steps, rounds=20):
    """Print whether all ranks are right, and then the times of some ways to make a step."""
    world = MPI.COMM_WORLD
    if not world.allreduce(bool(is_right), MPI.LAND):
        raise SystemExit(f"{xp.__name__}: the result differs from the serial run")
    times = {title: microseconds(xp, calls, rounds) for title, calls in steps.items()}
    if world.rank == 0:
        print(f"{xp.__name__} on {world.size} rank(s): the result matches the serial run")
        print(*(f"  {title}: {text}" for title, text in times.items()), sep="\n")
