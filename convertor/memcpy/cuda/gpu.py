"""One CUDA device: its memory, and the moves that it carries out."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import gcd
from typing import Any, TypeVar

import cupy
import numpy as np
from cupy.cuda import runtime

from datatypes.layout import DeviceIndices, Layout, Run

from ...arrays import Array
from ...memory import Allocation, Parts, Pointer
from ..accelerator import Accelerator
from ..in_flight import InFlight
from ..kernels import paired
from ..kernels.plan import Job, Plan
from ..kernels.source import text
from ..lane import Lane
from ..module import DONE, Completion, Move, Strand
from . import boxes, indices, ipc, pages, streams
from .accumulate import ELEMENTS, combined
from .lane import CudaLane
from .launch import Launch, launch_kernel, window
from .shortcut import Shortcut

Result = TypeVar("Result")
Enqueue = Callable[[int], list[object]]  # queues work on a stream, and returns the memory it needs

# These libraries reuse freed memory in stream order, so a move need not keep their arrays alive.
STREAM_ORDERED = ("cupy", "torch")

# Stores that straddle the bus's packets cost a tenth (fft-pencil into a pinned NumPy array).
PACKET_BYTES = 128
# A kernel crosses the bus as fast as the copy engines, unless it moves single bytes (colour-plane:
# 70%). Those stop in device memory on the way, this much at a time, from this size on.
RELAY_BYTES, SMALLEST_RELAYED = 16 << 20, 4 << 20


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
        return self.array(Array(pointer, (nbytes,), (1,), np.dtype(np.uint8)))

    def array(self, view: Array) -> Any:
        """A CuPy array over existing memory."""
        pointer, owner = view.pointer, view.pointer.owner
        if isinstance(owner, cupy.ndarray):
            data = owner.data + (pointer.address - owner.data.ptr)
        else:
            low, high, _, _ = view.bytes_layout().reach
            memory = cupy.cuda.UnownedMemory(pointer.address + low, high - low, owner, self.index)
            data = cupy.cuda.MemoryPointer(memory, -low)
        return cupy.ndarray(view.shape, view.dtype, data, view.strides)

    def scratch(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        memory = self.as_current(self._malloc, nbytes)
        return Pointer(memory, memory.ptr, self)

    def _malloc(self, nbytes: int) -> Any:
        with self._uploads:  # the pool has a free list per stream
            return self._pool.malloc(nbytes)

    def pinned(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        memory = self.as_current(cupy.cuda.alloc_pinned_memory, nbytes)
        return Pointer(memory, memory.ptr, lender="pinned")

    def compile(self, source: str) -> Any:
        # CuPy keeps the compiled code on disk, and renames each file into place when it is whole.
        kernel = self.as_current(lambda: cupy.RawKernel(source, "move").kernel)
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

        self.as_current(wait, streams.handle(stream, self.index))

    def stream(self, given: Any, *ends: Pointer) -> Any:
        if given is None:
            return cupy.cuda.get_current_stream(self.index)
        streams.handle(given, self.index)
        return given

    def lane(self, beside: Any) -> Lane:
        return CudaLane(self)

    def wake(self) -> None:
        # The turn takes about 130 us on an H200, which then passes while the sender prepares.
        self.as_current(launch_kernel, self._idle, 1, 1, 1, 1, 1, 1, 0, self._uploads.ptr, 0, 0)

    @cached_property
    def _idle(self) -> Any:
        return self.compile('extern "C" __global__ void move() {}')

    def export(self, address: int) -> Allocation | None:
        return self.as_current(ipc.allocation_at, address)

    def holds(self, allocation: Allocation) -> bool:
        return ipc.number_at(allocation.base) == allocation.number

    def attach(self, allocation: Allocation) -> Pointer | None:
        mapping = self.as_current(ipc.Mapping.of, allocation)
        if mapping is None:
            return None
        # As a CuPy array, it is ordered against the kernels that a user runs on it.
        whole = self.bytes(Pointer(mapping, mapping.address), allocation.nbytes)
        return Pointer(whole, mapping.address, self, lender="cupy")

    def mark(self, stream: Any) -> ipc.Mark:
        """The handle of an event that follows all the work on `stream` so far."""
        return self.as_current(self._marks.record, streams.handle(stream, self.index))

    def wait_for_mark(self, mark: ipc.Mark, stream: Any) -> None:
        self.as_current(ipc.wait_for, mark, streams.handle(stream, self.index))

    @cached_property
    def _marks(self) -> ipc.Marks:
        return self.as_current(ipc.Marks)

    def lock(self, begin: int, end: int, readonly: bool) -> bool:
        return self.as_current(pages.lock, begin, end, readonly)

    def unlock(self, begin: int) -> None:
        self.as_current(pages.unlock, begin)

    def shortcut(self, layout: Layout, first: Pointer) -> object:
        return Shortcut(layout, first, self.index) if first.lender == "cupy" else None

    def reaches(self, move: Move) -> bool:
        user, packed = move.user, move.packed
        if user.device is packed.device:
            return True
        if type(packed.owner) is cupy.cuda.PinnedMemoryPointer:  # ours, so CUDA need not be asked
            return True
        if user.device and packed.device:
            return self._reaches_peer(packed)
        low, high, _, _ = move.layout.reach
        host, low, high = (packed, 0, move.nbytes) if user.device else (user, low, high)
        return self.as_current(pages.is_mapped, host.address + low, host.address + high)

    def start(self, move: Move) -> Completion:
        ends, enqueue = (move.user, move.packed), partial(self._enqueue, move)
        return self.as_current(self._ordered, ends, move.stream, move.watched, enqueue)

    def start_together(self, moves: Sequence[Move], recurring: bool) -> list[Completion]:
        ends = [move.user for move in moves] + [move.packed for move in moves]
        return [self._launch(paired.together(moves, self, recurring), moves[0], ends)] * len(moves)

    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        return self._launch(job, move, [move.user, move.packed, *filter(None, [flag])])

    def move_box(
        self,
        array: Any,
        ranges: tuple[range, ...],
        itemsize: int,
        packed: Pointer,
        packing: bool,
        stream: Any,
    ) -> None:
        """Copy a box of a CUDA array to or from contiguous bytes that this device reaches."""

        def enqueue(handle: int) -> list[object]:
            boxes.enqueue(array, ranges, itemsize, packed.address, packing, handle)
            return [array]

        ends, watched = [Pointer(array, 0, self, lender="cupy"), packed], packed.device is None
        completion = self.as_current(self._ordered, ends, stream, watched, enqueue)
        if watched:
            completion.wait()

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
        return self.as_current(indices.checked, given, length, self)

    def _launch(self, job: Job, move: Move, ends: Sequence[Pointer]) -> Completion:
        def enqueue(stream: int) -> list[object]:
            Launch(job, move.user.address, move.packed.address, move.packing).on(stream)
            return [each for chain in job.chains for each in chain.memory]

        return self.as_current(self._ordered, ends, move.stream, move.watched, enqueue)

    def as_current(self, call: Callable[..., Result], *arguments: Any) -> Result:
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
        for each in pointers:  # the host orders a move against the streams of another device
            if each.device and each.device is not self:
                each.device.settle(each, None)
                ours = [pointer for pointer in pointers if pointer.device is not each.device]
                self._ordered(ours, given, True, enqueue).wait()
                return DONE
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
        if head := crosses and -packed % PACKET_BYTES:
            window(plan, user, packed, start, head, move.packing).on(stream)
        window(plan, user, packed + head, start + head, move.nbytes - head, move.packing).on(stream)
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

    def _reaches_peer(self, pointer: Pointer) -> bool:
        """Peer access covers only what `cudaMalloc` has given, as IPC does."""
        peer, owner = pointer.device, pointer.owner
        if not (isinstance(peer, Gpu) and self.as_current(ipc.opens_peer, self.index, peer.index)):
            return False
        parts = owner.pointers if isinstance(owner, Parts) else [pointer]
        return all(peer.export(part.address) for part in parts)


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
