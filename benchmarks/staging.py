"""fft-pencil between the GPU and host memory."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import convertor

from .timing import Row, finished, noise, wall_times


def staging(cupy: Any) -> Iterator[Row]:
    import cupyx

    view = noise(cupy, (256, 512, 512), "f8")[:, :, 128:256]
    contiguous, wanted = view.copy(), view.get()

    def set_view(host: Any) -> None:
        contiguous.set(host)
        view[...] = contiguous

    hosts = {"pageable": wanted.copy(), "pinned": cupyx.empty_like_pinned(wanted)}
    hosts["after pin"] = wanted.copy()
    convertor.pin(hosts["after pin"])
    for memory, host in hosts.items():
        host.fill(0)
        convertor.pack(view, host)
        view.fill(0)
        convertor.unpack(host, view)
        if not (np.array_equal(host, wanted) and cupy.array_equal(view, contiguous)):
            raise SystemExit(f"wrong bytes through {memory} memory")

        ours = partial(convertor.pack, view, host), partial(convertor.unpack, host, view)
        theirs = partial(view.get, out=host), partial(set_view, host)
        link = partial(contiguous.get, out=host), partial(contiguous.set, host)
        for i, operation in enumerate(["pack", "unpack"]):
            calls = {"contiguous copy": link[i], "ours": ours[i], "cupy": theirs[i]}
            times = wall_times({name: finished(cupy, c) for name, c in calls.items()})
            share = times["contiguous copy"] / times["ours"]
            yield Row(memory, operation, host.nbytes, times, f"{share:.0%} of the contiguous rate")
