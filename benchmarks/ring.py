"""A running kernel and the host, beside what they would do if the kernel ended each time."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from convertor import Ring

from .timing import CONTIGUOUS, Row, in_turns, noise, sample, sample_on_threads

TRIPS = 5000


def ring(cupy: Any) -> Iterator[Row]:
    import cupyx

    source = Ring.header() + Path(__file__).with_suffix(".cu").read_text()
    kernel = cupy.RawModule(code=source).get_function
    echo, once, large, small, ask = map(kernel, ["echo", "once", "large", "small", "ask"])
    answer, wait = cupyx.zeros_pinned(1, "u8"), cupy.cuda.get_current_stream().synchronize

    def round_trip() -> float:
        with Ring("u8") as ring:
            ring.launch(echo, (1,), (1,))
            ring.send(0)
            number, start = ring.receive(), time.perf_counter()
            for _ in range(TRIPS):
                ring.send(number)
                number = ring.receive()
            seconds = time.perf_counter() - start
        if number[0] != TRIPS + 1:
            raise SystemExit("the echo is wrong")
        return 1e6 * seconds / TRIPS

    arguments = np.uint64(0), np.uint64(answer.ctypes.data)
    relaunch = partial(sample, lambda: (once((1,), (1,), arguments), wait()))
    yield Row("round trip", "", 8, in_turns({"ours": round_trip, "a launch": relaunch}))

    for name, nbytes, count in ("64 KiB records", 65536, 1 << 14), ("8 B records", 8, 1 << 22):
        records = noise(cupy, (count, nbytes // 8), "u8")
        host = cupyx.empty_like_pinned(records)
        with Ring(("u8", (nbytes // 8,))) as ring:
            how = (large, (32,), (512,)) if nbytes > 8 else (small, (64,), (128,))
            start = partial(ring.launch, *how, (records, np.int32(count), np.int32(nbytes)))
            start()
            if sum(int(batch.sum()) for batch in ring) % 2**64 != int(records.sum()):
                raise SystemExit(f"wrong {name}")
            stream = partial(lambda start, ring: (start(), sum(map(len, ring))), start, ring)
            samplers = {
                CONTIGUOUS: partial(sample, partial(records.get, out=host)),
                "ours": partial(sample, stream),
                "ours, 1 thread": partial(sample_on_threads, stream, 1),
            }
            times = in_turns(samplers, 5)
        rates = ", ".join(f"{records.nbytes / each / 1e3:.2f}" for each in times.values())
        yield Row(name, "", records.nbytes, times, f"{rates} GB/s")

    values = noise(cupy, (1 << 16,), "u1")
    host = cupyx.zeros_like_pinned(values)
    with Ring("u1") as ring:
        ring.register(host), ring.register(values)

        def requests() -> float:
            start = time.perf_counter()
            ring.launch(ask, (1,), (1,), (np.int32(500),))
            ring.stream.synchronize()
            return 1e6 * (time.perf_counter() - start) / 500

        if not (requests() and np.array_equal(host, values.get())):
            raise SystemExit("the requested copy is wrong")
        times = in_turns(
            {CONTIGUOUS: partial(sample, partial(values.get, out=host)), "ours": requests}
        )
    yield Row("requested copy", "", values.nbytes, times)
