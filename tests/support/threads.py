"""Threads that start at once."""

import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier


def together(work, threads=4):
    """Call `work(number)` on each, and raise what any of them raises."""
    barrier, interval = Barrier(threads), sys.getswitchinterval()

    def start(number):
        barrier.wait()
        work(number)

    sys.setswitchinterval(1e-5)  # so that they also take turns under the GIL
    try:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(start, range(threads)))
    finally:
        sys.setswitchinterval(interval)
