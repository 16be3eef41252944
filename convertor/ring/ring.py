"""The host's side of a ring."""

from __future__ import annotations

import gc
import math
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from datatypes.arguments import positive

from .. import settings
from ..memcpy import gpus
from ..memcpy.host import engine
from ..memory.in_flight import InFlight
from ..memory.pointer import host_bytes
from ..memory.stream import Stream
from ..messages.parsing import as_region
from .queues import NAP_SECONDS, PATIENCE_SECONDS, SPIN_SECONDS, new_queue
from .records import Batch, as_records, record_type
from .requests import REQUEST, Copies
from .server import Server

DEFAULT_BYTES, DEFAULT_RECORDS = 32 << 20, (4, 1 << 16)  # each way, and the least and most of them
REQUESTS = 1024


class Ring:
    """Records of one `dtype` from a running kernel, records to it, and copies that it asks for.

    Each way holds `capacity` records. The kernel gives up a wait when the host has done nothing
    for `timeout` seconds. Iterating yields batches, until the kernel has ended and all are read.
    """

    include_dir: ClassVar[str] = str(Path(__file__).parent)  # of convertor_ring.cuh

    def __init__(
        self,
        dtype: Any,
        capacity: int | None = None,
        *,
        timeout: float = 10.0,
        send_dtype: Any = None,
    ) -> None:
        out = record_type("dtype", dtype)
        self._send_dtype = back = (
            out if send_dtype is None else record_type("send_dtype", send_dtype)
        )
        if capacity is None:
            fitting = DEFAULT_BYTES // max(out.itemsize, back.itemsize)
            capacity = min(max(fitting, DEFAULT_RECORDS[0]), DEFAULT_RECORDS[1])
        capacity = positive("capacity", capacity)
        if not 0 <= _seconds(timeout) < 1e9:
            raise ValueError(f"timeout must be finite, so that no kernel hangs; got {timeout!r}")
        if settings.launches_block():
            raise RuntimeError(
                "a Ring cannot work under CUDA_LAUNCH_BLOCKING, where the host could not answer a "
                "kernel before it ends; unset that variable"
            )

        self._gpu = gpu = gpus.current_cuda()
        # Streams that are made together get different hardware queues.
        self._stream, self._copy_stream = gpu.new_stream(None), gpu.new_stream(None)
        queues = [
            new_queue(gpu, out, capacity, sending=False),
            new_queue(gpu, back, capacity, sending=True),
            new_queue(gpu, REQUEST, REQUESTS, sending=False),
        ]
        self._out, self._in, self._requests = ends = [queue.host for queue in queues]
        flag = gpu.pinned(8)
        self._timeout, self._gave_up = timeout, host_bytes(flag, 8)
        self._gave_up.fill(0)
        words = [field for queue in queues for field in queue.fields]
        words += [int(timeout * 1e9), flag.address]
        self._handle = np.array(words, np.uint64).view(f"V{8 * len(words)}")
        self._handle.flags.writeable = False
        self._batch = max(1, capacity // 4)  # so that the kernel fills slots while these are read
        self._receiving, self._sending = threading.Lock(), threading.Lock()
        self._servers: list[Server] = []  # one, once a region is registered
        self._held: list[object] = []  # what the running kernels were launched with
        held = [self._held, flag]
        self._shut = weakref.finalize(self, _shut, ends, self._stream, self._servers, held)
        gpu.blocks.spinners.add(self)

    @classmethod
    def header(cls) -> str:
        """The text of convertor_ring.cuh, to put in front of a `cupy.RawKernel`'s source."""
        return (Path(cls.include_dir) / "convertor_ring.cuh").read_text()

    @property
    def handle(self) -> np.ndarray[Any, Any]:
        """The bytes of the kernel's `convertor::Ring` argument."""
        return self._handle

    @property
    def stream(self) -> Any:
        """The non-blocking stream that the kernel must run on."""
        return self._stream.handle

    def launch(
        self, kernel: Any, grid: Any, block: Any, args: Sequence[Any] = (), **options: Any
    ) -> None:
        """Start a CuPy kernel whose first argument is the ring, after the current stream's work."""
        self._check_open()
        if not self._is_running():  # what is freed later could wait for this kernel
            if not self._held:  # the first launch only, since it walks the whole heap
                gc.collect()
            self._held.clear()
            InFlight.release_all_finished()
        self._stream.follow(self.stream, self._stream.record(None))
        self._held.append((kernel, tuple(args)))
        with self._stream.using(None, self.stream):
            kernel(grid, block, (self._handle, *args), **options)

    def register(self, message: Any) -> int:
        """Let kernels copy to and from a message, by the number that is returned."""
        region = as_region(message)
        self._check_open()
        if self._is_running():
            raise RuntimeError("register regions before the launch, since that loads kernels")
        self._raise_failure()
        if not self._servers:
            ends = self._out, self._in, self._requests
            self._servers.append(Server(Copies(self._gpu, self._copy_stream), ends))
        return self._servers[0].copies.register(region)

    def receive(self, timeout: float | None = None) -> Batch | None:
        """A new array of the next records, or None if the kernel has ended and left none."""
        with self._receiving:
            if self._wait(self._out, timeout):
                return self._out.take(self._batch)
        self._raise_failure()
        return None

    def send(self, records: Any, timeout: float | None = None) -> None:
        """Send a record or an array of them, waiting while the ring is full.

        An error that comes part of the way has the number of records sent as its `sent`.
        """
        dtype = self._send_dtype
        if not (
            type(records) is np.ndarray and records.dtype is dtype and records.flags.c_contiguous
        ):
            records = as_records(records, dtype)
        sent, count = 0, records.nbytes // dtype.itemsize
        with self._sending:
            try:
                while (sent := sent + self._in.give(records, sent)) < count:
                    if self._in.closed:
                        raise ValueError("the ring is closed for sending")
                    if not self._wait(self._in, timeout):
                        raise BrokenPipeError(
                            "the ring is full, and no kernel is running to empty it"
                        )
            except BaseException as error:
                error.sent = sent  # type: ignore[attr-defined]
                raise

    def finish_sending(self) -> None:
        """The kernel's `pop` says `closed` once it has had all that was sent. It may still push."""
        self._in.close()

    def close(self) -> None:
        """End the kernel's waits, and wait for it to end. What it has pushed can still be read."""
        if self._shut.alive:
            for queue in self._out, self._in, self._requests:
                queue.close()
            self._stream.record(self.stream).synchronize()
            try:
                self._raise_failure()
            finally:
                self._shut()
                self._gpu.blocks.spinners.discard(self)

    def __iter__(self) -> Iterator[Batch]:
        return self

    def __next__(self) -> Batch:
        if (batch := self.receive()) is None:
            raise StopIteration
        return batch

    def __enter__(self) -> Ring:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Ring holds addresses, so it cannot be pickled or copied")

    def _wait(self, queue: engine.Queue, timeout: float | None) -> bool:
        """Until it has a slot for the host. False if it has none and the kernel has ended."""
        if timeout is None and queue.spin(SPIN_SECONDS):  # all that a round trip has time for
            return True
        seconds, begin = _seconds(timeout), time.monotonic()
        while not queue.spin(min(SPIN_SECONDS, seconds)):
            if not self._is_running():
                return queue.spin(0)
            if (waited := time.monotonic() - begin) >= seconds:
                raise TimeoutError(f"the kernel is running, but has not answered for {timeout} s")
            if waited > PATIENCE_SECONDS:
                time.sleep(NAP_SECONDS)
        return True

    def _raise_failure(self) -> None:
        """Once the kernel has ended, wait for its last copies, and raise what went wrong."""
        if self._servers:
            self._servers[0].finish()
        elif self._requests.take(REQUESTS) is not None:
            raise IndexError("a kernel asked for a copy, but no region is registered")
        if self._gave_up[0]:
            self._gave_up[0] = 0
            raise TimeoutError(
                f"the kernel gave up after waiting {self._timeout} s for the host, so its results "
                "may be incomplete; give the ring a longer timeout"
            )

    def _is_running(self) -> bool:
        return not self._gpu.as_current(lambda: self.stream.done)

    def _check_open(self) -> None:
        if self._out.closed:
            raise ValueError("the ring is closed")


def _shut(
    queues: Sequence[engine.Queue], stream: Stream, servers: list[Server], held: list[object]
) -> None:
    """Also if a ring is dropped, or left open at exit, its copies are made and its memory lasts."""
    for queue in queues:
        queue.close()
    end = stream.record(stream.handle)
    InFlight(end, [*queues, *held])
    for server in servers:
        server.stop(end)


def _seconds(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, int | float | np.number):
        raise TypeError(f"timeout must be a number of seconds, got {timeout!r}")
    if not timeout >= 0:
        raise ValueError(f"timeout must not be negative, got {timeout!r}")
    return float(timeout)
