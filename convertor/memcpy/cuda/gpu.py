"""One CUDA device: its memory, and the moves that it carries out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import gcd
from typing import Any, TypeVar

import cupy
import numpy as np
from cupy.cuda import runtime

from datatypes.layout import DeviceIndices, Layout
from datatypes.value import cached

from ...arrays import Array
from ...memory import Allocation, Parts, Pointer, out_of_memory
from ..accelerator import Accelerator
from ..in_flight import InFlight
from ..kernels import paired
from ..kernels.plan import Job
from ..kernels.source import text
from ..lane import Lane
from ..module import Completion, Move, Strand
from . import boxes, indices, ipc, pages, streams
from .accumulate import ELEMENTS, combined
from .errors import allocated
from .lane import CudaLane
from .launch import Launch, launch_kernel
from .moves import enqueue_move
from .shortcut import Shortcut

Result = TypeVar("Result")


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
            return allocated(self, cupy.ndarray, nbytes, np.uint8)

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
        return Pointer(memory, memory.ptr, self, lender="scratch")

    def _malloc(self, nbytes: int) -> Any:
        with self._uploads:  # the pool has a free list per stream
            with suppress(MemoryError):
                return self._pool.malloc(nbytes)
            cupy.get_default_memory_pool().free_all_blocks()  # which may be what holds the rest
            try:
                return self._pool.malloc(nbytes)
            except MemoryError as error:
                raise out_of_memory(nbytes, str(self)) from error

    def pinned(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        memory = self.as_current(allocated, "pinned", cupy.cuda.alloc_pinned_memory, nbytes)
        return Pointer(memory, memory.ptr, lender="pinned")

    def compile(self, source: str) -> Any:
        # CuPy keeps the compiled code on disk, and renames each file into place when it is whole.
        try:
            kernel = self.as_current(lambda: cupy.RawKernel(source, "move").kernel)
        except OSError as error:
            raise OSError(
                f"CuPy cannot store a compiled kernel ({error}); start with CUPY_CACHE_DIR at a "
                "writable folder, or set CUPY_CACHE_IN_MEMORY=1"
            ) from error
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

    @cached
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

    @cached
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
        ends, enqueue = (move.user, move.packed), partial(enqueue_move, self, move)
        return self._ordered(ends, move.stream, move.watched, enqueue)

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
        completion = self._ordered(ends, stream, watched, enqueue)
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
        # The atomics of smaller elements touch whole words, which an allocation may end within.
        parts = first.owner.parts if isinstance(first.owner, Parts) else [(first, layout)]
        ends = [pointer.address + each.reach.high for pointer, each in parts] if size < 4 else []
        if any(end % 4 and self.as_current(ipc.room_after, end - 1) < -end % 4 for end in ends):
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

        return self._ordered(ends, move.stream, move.watched, enqueue)

    def as_current(self, call: Callable[..., Result], *arguments: Any) -> Result:
        previous = runtime.getDevice()
        runtime.setDevice(self.index)  # which also gives a new thread its context
        try:
            return call(*arguments)
        finally:
            if previous != self.index:
                runtime.setDevice(previous)

    def _ordered(
        self, pointers: Sequence[Pointer], stream: Any, watched: bool, enqueue: streams.Enqueue
    ) -> Completion:
        return self.as_current(streams.ordered, self, pointers, stream, watched, enqueue)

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
