"""One CUDA device: its memory, and the moves that it carries out."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import gcd
from typing import Any, TypeVar

import cupy
import numpy as np
from cuda.bindings import driver
from cupy.cuda import runtime

from datatypes.layout import DeviceIndices, Layout, Run

from ...arrays import Array
from ...memory import Allocation, Pointer
from ..accelerator import Accelerator
from ..in_flight import InFlight
from ..kernels import paired
from ..kernels.plan import Job, Plan
from ..kernels.source import text
from ..module import DONE, Completion, Move, Strand
from . import indices, ipc, streams
from .accumulate import ELEMENTS, combined
from .launch import Launch, launch_kernel, window
from .shortcut import Shortcut

Result = TypeVar("Result")
Enqueue = Callable[[int], list[object]]  # queues work on a stream, and returns the memory it needs

# These libraries reuse freed memory in stream order, so a move need not keep their arrays alive.
STREAM_ORDERED = ("cupy", "torch")

# A kernel crosses the bus as fast as the copy engines, unless it moves single bytes (colour-plane:
# 70%). Those stop in device memory on the way, this much at a time, from this size on.
RELAY_BYTES, SMALLEST_RELAYED = 16 << 20, 4 << 20

HOST_RANGE = [
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
]


class Gpu(Accelerator):
    api, flat = "cuda", True
    dialect = text("dialect.cuh", __package__)

    def __init__(self, index: int) -> None:
        self.index = index
        self._kernels: list[Any] = []  # kept loaded, for jobs and captured graphs
        # CuPy's own pool hands out memory that queued kernels still use. Ours gets a block back
        # only when its last move is complete, so MPI or another stream may write to it at once.
        self._pool = cupy.cuda.MemoryPool()
        with cupy.cuda.Device(index):
            self._uploads = cupy.cuda.Stream(non_blocking=True)

    def __str__(self) -> str:
        return f"cuda:{self.index}"

    def empty(self, nbytes: int, beside: Pointer, stream: Any) -> Any:
        with cupy.cuda.Device(self.index):
            return cupy.ndarray(nbytes, np.uint8)

    def bytes(self, pointer: Pointer, nbytes: int) -> Any:
        if pointer.lender == "cupy":
            return cupy.ndarray(nbytes, np.uint8, pointer.owner.data)
        memory = cupy.cuda.UnownedMemory(pointer.address, nbytes, pointer.owner, self.index)
        return cupy.ndarray(nbytes, np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    def scratch(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        memory = self._as_current(self._malloc, nbytes)
        return Pointer(memory, memory.ptr, self)

    def _malloc(self, nbytes: int) -> Any:
        with self._uploads:  # the pool has a free list per stream
            return self._pool.malloc(nbytes)

    def pinned(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        memory = self._as_current(cupy.cuda.alloc_pinned_memory, nbytes)
        return Pointer(memory, memory.ptr, lender="pinned")

    def compile(self, source: str) -> Any:
        # CuPy keeps the compiled code on disk, and renames each file into place when it is whole.
        kernel = self._as_current(lambda: cupy.RawKernel(source, "move").kernel)
        self._kernels.append(kernel)
        return kernel.ptr

    def upload(self, data: bytearray) -> Pointer:
        tables, source = self.scratch(len(data)), np.frombuffer(data, np.uint8).ctypes.data
        with cupy.cuda.Device(self.index):
            runtime.memcpyAsync(
                tables.address, source, len(data), runtime.memcpyHostToDevice, self._uploads.ptr
            )
            self._uploads.synchronize()
        return tables

    def settle(self, pointer: Pointer, stream: Any) -> None:
        def wait(handle: int) -> None:
            streams.borrow([pointer], handle, self.index)
            runtime.streamSynchronize(handle)

        self._as_current(wait, streams.handle(stream, self.index))

    def stream(self, given: Any, *ends: Pointer) -> Any:
        if given is None:
            return cupy.cuda.get_current_stream(self.index)
        streams.handle(given, self.index)
        return given

    def wake(self) -> None:
        # The turn takes about 130 us on an H200, which then passes while the sender prepares.
        self._as_current(launch_kernel, self._idle, 1, 1, 1, 1, 1, 1, 0, self._uploads.ptr, 0, 0)

    @cached_property
    def _idle(self) -> Any:
        return self.compile('extern "C" __global__ void move() {}')

    def export(self, address: int) -> Allocation | None:
        return self._as_current(ipc.allocation_at, address)

    def holds(self, allocation: Allocation) -> bool:
        return ipc.number_at(allocation.base) == allocation.number

    def attach(self, allocation: Allocation) -> Pointer | None:
        mapping = self._as_current(ipc.Mapping.of, allocation)
        return Pointer(mapping, mapping.address, self) if mapping else None

    def shortcut(self, layout: Layout, first: Pointer) -> object:
        return Shortcut(layout, first, self.index) if first.lender == "cupy" else None

    def reaches(self, move: Move) -> bool:
        user, packed = move.user, move.packed
        if user.device is packed.device:
            return True
        if type(packed.owner) is cupy.cuda.PinnedMemoryPointer:  # ours, so CUDA need not be asked
            return True
        if packed.device is None:
            return self._is_mapped(packed.address, packed.address + move.nbytes)
        low, high, _, _ = move.layout.reach
        return user.device is None and self._is_mapped(user.address + low, user.address + high)

    def start(self, move: Move) -> Completion:
        ends, enqueue = (move.user, move.packed), partial(self._enqueue, move)
        return self._as_current(self._ordered, ends, move.stream, move.watched, enqueue)

    def start_together(self, moves: Sequence[Move], recurring: bool) -> list[Completion]:
        ends = [move.user for move in moves] + [move.packed for move in moves]
        return [self._launch(paired.together(moves, self, recurring), moves[0], ends)] * len(moves)

    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        return self._launch(job, move, [move.user, move.packed, *filter(None, [flag])])

    def combine(
        self, strand: Strand, packed: Pointer, operation: str, stream: Any
    ) -> Completion | None:
        """No atomic instruction serves long doubles, complex products or unaligned elements."""
        dtype, count, (offset, where) = strand.dtype, strand.count, strand.where
        first, layout, name, size = strand.first, strand.layout, dtype.name, dtype.itemsize
        if dtype.kind == "c" and operation == "sum":
            name, size, count = f"float{4 * size}", size // 2, 2 * count
        if name not in ELEMENTS or gcd(first.address, layout.reach.grain) % size:
            return None
        job = paired.job(layout, where, range(count), combined(operation, name, size), self)
        return self.launch(
            job, Move(layout, first, packed + offset, 0, count * size, False, stream, False)
        )

    def indices(self, given: Array, length: int) -> tuple[DeviceIndices, tuple[int, int] | None]:
        return self._as_current(indices.checked, given, length, self)

    def _launch(self, job: Job, move: Move, ends: Sequence[Pointer]) -> Completion:
        def enqueue(stream: int) -> list[object]:
            Launch(job, move.user.address, move.packed.address, move.packing).on(stream)
            return [each for chain in job.chains for each in chain.memory]

        return self._as_current(self._ordered, ends, move.stream, move.watched, enqueue)

    def _as_current(self, call: Callable[..., Result], *arguments: Any) -> Result:
        previous = runtime.getDevice()
        runtime.setDevice(self.index)  # which also gives a new thread its context
        try:
            return call(*arguments)
        finally:
            if previous != self.index:
                runtime.setDevice(previous)

    def _ordered(
        self, pointers: Sequence[Pointer], given: Any, watched: bool, enqueue: Enqueue
    ) -> Completion:
        """Call `enqueue` between the work of those who lent the memory."""
        stream = streams.handle(given, self.index)
        lenders = streams.borrow(pointers, stream, self.index)
        needed = enqueue(stream)  # the rest is done while the device works
        held = [each for each in streams.each_part(pointers) if each.lender not in STREAM_ORDERED]
        memory = [*needed, *held]

        if not (watched or lenders or memory) or streams.is_capturing(stream):
            return DONE
        event = streams.record(stream)
        for lender in lenders:
            runtime.streamWaitEvent(lender, event.ptr)
        completion = InFlight(event, memory)
        # DLPack does not name the lender's stream, so only the host can hold it back.
        if any(pointer.lender == "dlpack" and not pointer.readonly for pointer in held):
            completion.wait()
        return completion

    def _enqueue(self, move: Move, stream: int) -> list[object]:
        user, packed, start = move.user.address, move.packed.address, move.start
        if isinstance(move.layout, Run):
            ends = (packed, user + start) if move.packing else (user + start, packed)
            runtime.memcpyAsync(*ends, move.nbytes, runtime.memcpyDefault, stream)
            return []
        plan = move.layout.compiled(Plan, self)
        crosses = move.packed.device is None and move.nbytes >= SMALLEST_RELAYED
        if crosses and plan.word(user, packed, start) == 1 and not streams.is_capturing(stream):
            return [self._relay(move, plan, stream), *plan.memory]
        window(plan, user, packed, start, move.nbytes, move.packing).on(stream)
        return plan.memory

    def _relay(self, move: Move, plan: Plan, stream: int) -> Pointer:
        """Move to or from pinned memory by way of device memory, which is returned."""
        spare = self.scratch(min(move.nbytes, RELAY_BYTES))
        for done in range(0, move.nbytes, RELAY_BYTES):
            start, length = move.start + done, min(RELAY_BYTES, move.nbytes - done)
            pinned, kind = move.packed.address + done, runtime.memcpyDefault
            if not move.packing:
                runtime.memcpyAsync(spare.address, pinned, length, kind, stream)
            window(plan, move.user.address, spare.address, start, length, move.packing).on(stream)
            if move.packing:
                runtime.memcpyAsync(pinned, spare.address, length, kind, stream)
        return spare

    def _is_mapped(self, begin: int, end: int) -> bool:
        """Whether one pinned allocation holds these host bytes, at the same address for kernels."""
        error, found = self._as_current(
            driver.cuPointerGetAttributes, len(HOST_RANGE), HOST_RANGE, begin
        )
        if error != driver.CUresult.CUDA_SUCCESS:
            return False
        kind, alias, base, size = map(int, found)
        is_host = kind == driver.CUmemorytype.CU_MEMORYTYPE_HOST
        return bool(is_host and alias == begin and end <= base + size)


def index_at(address: int) -> int:
    """The device that holds `address`. An empty array has address 0, and belongs to any."""
    if address == 0:
        return int(runtime.getDevice())
    attributes = runtime.pointerGetAttributes(address)
    if attributes.type == runtime.memoryTypeUnregistered:
        raise BufferError(f"the device array's address {address:#x} is unknown to CUDA")
    return int(attributes.device)


def described() -> list[str]:
    found = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return [f"{each['name'].decode()}, {each['totalGlobalMem'] / 2**30:.0f} GiB" for each in found]
