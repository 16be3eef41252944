"""One CUDA device: its memory, and the moves that it carries out."""

from collections.abc import Callable, Sequence
from importlib import import_module
from math import gcd
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from cupy.cuda import runtime

from datatypes.layout import EMPTY, DeviceIndices
from datatypes.value import cached

from ...memory.array import Array
from ...memory.device import Allocation, Index
from ...memory.in_flight import Completion
from ...memory.pointer import Pointer
from ...memory.stream import Stream
from ..accelerator import Accelerator
from ..kernels import paired
from ..kernels.jobs import Job
from ..kernels.source import text
from ..module import Move
from ..operations import Elements
from ..program import parts_of
from . import boxes, commands, events, indices, ipc, ordering, pages, sorting
from .accumulate import ELEMENTS, combined
from .blocks import Blocks
from .errors import checked, running_out
from .launcher import Launcher
from .stream import CudaStream
from .timeline import Timeline

BYTE = np.dtype(np.uint8)
MAJOR_VERSION = int(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
WHERE = [
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
]


class Gpu(Launcher, Accelerator):
    api, flat = "cuda", True
    dialect = text("dialect.cuh", __package__)

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._loaded: list[Any] = []  # kernels, which stay so for jobs and captured graphs
        self.blocks = Blocks(self)
        self._scratch, self._pinned = self.blocks.scratch, self.blocks.pinned
        self.takes_large_parameters = runtime.deviceGetAttribute(MAJOR_VERSION, index) >= 7

    def __str__(self) -> str:
        return f"cuda:{self.index}"

    def empty(self, nbytes: int, beside: Pointer, stream: Any) -> Any:
        with running_out(nbytes, self):
            return self.as_current(cupy.ndarray, nbytes, BYTE)

    def bytes(self, pointer: Pointer, nbytes: int) -> Any:
        if type(pointer.owner) is cupy.ndarray and pointer.owner.data.ptr == pointer.address:
            return cupy.ndarray(nbytes, BYTE, pointer.owner.data)
        return self.array(Array(pointer, (nbytes,), (1,), BYTE))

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

    def compile(self, source: str) -> Any:
        # CuPy keeps the compiled code on disk, and renames each file into place when it is whole.
        try:
            kernel = self.as_current(lambda: cupy.RawKernel(source, "move").kernel)
        except OSError as error:
            raise OSError(
                f"CuPy cannot store a compiled kernel ({error}); start with CUPY_CACHE_DIR at a "
                "writable folder, or set CUPY_CACHE_IN_MEMORY=1"
            ) from error
        self._loaded.append(kernel)
        return kernel.ptr

    def upload(self, data: bytearray) -> Pointer:
        tables, source = self.scratch(len(data)), np.frombuffer(data, np.uint8).ctypes.data
        stream, kind = self._uploads.ptr, runtime.memcpyHostToDevice
        self.as_current(runtime.memcpyAsync, tables.address, source, len(data), kind, stream)
        self.as_current(runtime.streamSynchronize, stream)
        return tables

    @cached
    def _uploads(self) -> Any:
        return self.new_stream(None).handle

    def synchronize(self, pointer: Pointer, stream: Any) -> None:
        def wait(handle: int) -> list[object]:
            events.synchronize(handle)  # which, unlike a move, fails in a capture
            return []

        self._on_stream([pointer], stream, wait, blocking=True)

    def new_stream(self, beside: Any) -> Stream:
        return CudaStream(self)

    def timeline(self, stream: Any, pointers: list[Pointer], memory: list[Any]) -> Any:
        return Timeline(self, stream, pointers, memory)

    @cached
    def nccl(self) -> Any:
        return import_module(".nccl", __package__)

    def export(self, address: int) -> Allocation | None:
        return self.as_current(ipc.allocation_at, address)

    def attach(self, allocation: Allocation) -> Pointer | None:
        mapping = self.as_current(ipc.Mapping.of, allocation, self)
        if mapping is None:
            return None
        # As a CuPy array, it is ordered against the kernels that a user runs on it.
        whole = self.bytes(Pointer(mapping, mapping.address), allocation.nbytes)
        return Pointer(whole, mapping.address, self, producer="cupy")

    def mark(self, stream: Any) -> ipc.Mark:
        """The handle of an event that follows all the work on `stream` so far."""
        return self.as_current(self._marks.record, ordering.handle(stream, self.index))

    def wait_for_mark(self, mark: ipc.Mark, stream: Any) -> None:
        self.as_current(ipc.wait_for, mark, ordering.handle(stream, self.index))

    @cached
    def _marks(self) -> ipc.Marks:
        return self.as_current(ipc.Marks)

    def lock(self, begin: int, end: int, readonly: bool) -> bool:
        return self.as_current(pages.lock, begin, end, readonly)

    def unlock(self, begin: int) -> None:
        self.as_current(pages.unlock, begin)

    def raise_flag(self, address: int, value: int, after: Pointer, stream: Any) -> None:
        """Write 32 bits to pinned memory, once the moves of a message so far are complete."""

        def enqueue(handle: int) -> list[object]:
            checked(*driver.cuStreamWriteValue32(handle, address, value, 0))
            return []

        self._on_stream([after], stream, enqueue, blocking=False)

    def _reaches_other(self, move: Move) -> bool:
        user, packed = move.user, move.packed
        if user.device and packed.device:
            return self._reaches_peer(packed)
        low, high = move.program.low, move.program.high
        host, low, high = (packed, 0, move.nbytes) if user.device else (user, low, high)
        return self.as_current(pages.is_mapped, host.address + low, host.address + high)

    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        return commands.Launch(self, job, move, [flag] if flag else [])()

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

        ends = [Pointer(array, 0, self, producer="cupy"), packed]
        self._on_stream(ends, stream, enqueue, blocking=packed.device is None)

    def combining(
        self, elements: Elements, packed: Pointer, operation: str, stream: Any
    ) -> Callable[[], Completion] | None:
        """No atomic instruction serves long doubles, complex products or unaligned elements."""
        dtype, count, first, layout, (offset, where) = elements
        name, size = dtype.name, dtype.itemsize
        if dtype.kind == "c" and operation == "sum":
            name, size, count = f"float{4 * size}", size // 2, 2 * count
        if name not in ELEMENTS or gcd(first.address, layout.reach.grain) % size:
            return None
        # The atomics of smaller elements touch whole words, which an allocation may end within.
        pieces = [piece._first.address + piece._program.high for piece in parts_of(first)]
        ends = (pieces or [first.address + layout.reach.high]) if size < 4 else []
        if any(end % 4 and self.as_current(ipc.room_after, end - 1) < -end % 4 for end in ends):
            return None
        job = paired.job(layout, where, range(count), combined(operation, name, size), self)
        move = Move(layout, first, packed + offset, 0, count * size, False, stream, False)
        return commands.Launch(self, job, move, [])

    def indices(self, given: Sequence[Index], origin: int) -> DeviceIndices | None:
        arrays = [(self._ready(values), length, step) for values, length, step in given]
        return self.as_current(indices.checked, arrays, origin, self)

    def rows_by_key(self, keys: Array, size: int) -> tuple[Pointer, list[int]] | None:
        return self.as_current(sorting.rows_by_key, self._ready(keys), size, self)

    def as_int64(self, values: Array) -> Any:
        return self.as_current(self._ready(values).astype, "i8")

    def _ready(self, values: Array) -> Any:
        """A whole array as CuPy's, for work on its current stream."""
        if type(values.pointer.owner) is cupy.ndarray:
            return values.pointer.owner
        self._on_stream([values.pointer], None, lambda _: [], blocking=False)
        return self.array(values)

    def _on_stream(
        self, ends: list[Pointer], stream: Any, work: Callable[[int], list[Any]], *, blocking: bool
    ) -> None:
        """`ordered`, for work that is no move."""
        like = Move(EMPTY, ends[0], ends[-1], 0, 0, False, stream, watched=False)
        like.blocking = blocking
        self.ordered(ends, like, work)

    def _reaches_peer(self, pointer: Pointer) -> bool:
        """Peer access covers only what `cudaMalloc` has given, as IPC does."""
        peer = pointer.device
        if not (isinstance(peer, Gpu) and self.as_current(ipc.opens_peer, self.index, peer.index)):
            return False
        parts = [piece._first for piece in parts_of(pointer)] or [pointer]
        return all(peer.export(part.address) for part in parts)


def index_at(address: int) -> int:
    """The device that holds `address`. An empty array has address 0, and belongs to any."""
    if address == 0:
        return int(runtime.getDevice())
    runtime.getDeviceCount()  # which initialises the driver, and makes no context
    kind, index = checked(*driver.cuPointerGetAttributes(len(WHERE), WHERE, address))[0]
    if int(kind):
        return int(index)
    # Kernels reach any host memory on Grace-Hopper, and with Linux's heterogeneous memory.
    if runtime.deviceGetAttribute(runtime.cudaDevAttrPageableMemoryAccess, index_at(0)):
        return index_at(0)
    raise BufferError(f"the device array's address {address:#x} is unknown to CUDA")


def described() -> list[str]:
    found = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return [f"{each['name'].decode()}, {each['totalGlobalMem'] / 2**30:.0f} GiB" for each in found]
