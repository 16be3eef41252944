"""What one call costs the host, on tiny-column."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor

from .timing import Row, noise, wall_times


def calls(xp: Any) -> Iterator[Row]:
    array, out = noise(xp, (128, 128), "f8"), xp.empty(128)
    region = convertor.Region(array[:, 1])
    column, comm = MPI.DOUBLE.Create_subarray((128, 128), (128, 1), (0, 1)).Commit(), MPI.COMM_SELF
    packs = {
        "prepared": lambda: convertor.pack(region, out),
        "fresh view": lambda: convertor.pack(array[:, 1], out),
        "copyto": lambda: xp.copyto(out, array[:, 1]),
        "MPI": lambda: column.Pack(array, out, 0, comm),
    }
    unpacks = {
        "prepared": lambda: convertor.unpack(out, region),
        "fresh view": lambda: convertor.unpack(out, array[:, 1]),
        "copyto": lambda: xp.copyto(array[:, 1], out),
        "MPI": lambda: column.Unpack(out, 0, array, comm),
    }
    for operation, each in ("pack", packs), ("unpack", unpacks):
        for case, peer in ("prepared", "MPI" if xp is np else "copyto"), ("fresh view", "copyto"):
            times = wall_times({"ours": each[case], "peer": each[peer]}, rounds=25)
            yield Row(case, operation, out.nbytes, times, f"beside {peer}")
