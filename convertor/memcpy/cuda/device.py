"""One of NVIDIA's GPUs."""

from importlib import import_module
from typing import Any

from cuda.bindings import driver
from cupy.cuda import nvrtc, runtime

from datatypes.value import cached

from ...memory.array import Array
from ...memory.device import Allocation
from ...memory.pointer import Pointer
from ...moves.move import Move
from ...moves.program import parts_of
from ..gpu import ordering
from ..gpu.device import Gpu
from ..gpu.dialects import dialect
from . import boxes, events, graphs, ipc, marks, pages, sorting
from .contexts import InContext
from .errors import checked
from .flags import TimelineWithFlags

MAJOR_VERSION = int(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
WIDE_FLAGS = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS
WHERE = [
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
]


class Cuda(InContext, Gpu):
    api, dialect, Event = "cuda", dialect("cuda"), events.Event
    keep_for_graph, release_graphs = staticmethod(graphs.keep), staticmethod(graphs.release)

    def __init__(self, index: int) -> None:
        super().__init__(index)
        is_volta_or_later = runtime.deviceGetAttribute(MAJOR_VERSION, index) >= 7
        is_12_1_or_later = runtime.driverGetVersion() >= 12010 and nvrtc.getVersion() >= (12, 1)
        self.takes_large_parameters = is_volta_or_later and is_12_1_or_later
        self.awaits_64_bits = checked(*driver.cuDeviceGetAttribute(WIDE_FLAGS, index))[0]

    @staticmethod
    def index_at(address: int) -> int:
        if address == 0:
            return Gpu.index_at(0)
        runtime.getDeviceCount()  # which initialises the driver, and makes no context
        kind, index = checked(*driver.cuPointerGetAttributes(len(WHERE), WHERE, address))[0]
        if int(kind):
            return int(index)
        # Kernels reach any host memory on Grace-Hopper, and with Linux's heterogeneous memory.
        if runtime.deviceGetAttribute(runtime.cudaDevAttrPageableMemoryAccess, Gpu.index_at(0)):
            return Gpu.index_at(0)
        raise BufferError(f"the device array's address {address:#x} is unknown to CUDA")

    def timeline(
        self, stream: Any, pointers: list[Pointer], memory: list[Any], end_later: Any
    ) -> Any:
        return TimelineWithFlags(self, stream, pointers, memory, end_later)

    @cached
    def nccl(self) -> Any:
        return import_module(".nccl", __package__)

    def allocate(self, nbytes: int) -> Pointer:
        """An allocation of its own, which is freed with its last pointer."""
        return self.blocks.allocate(nbytes)

    def export(self, address: int) -> Allocation | None:
        return self.as_current(ipc.allocation_at, address)

    def attach(self, allocation: Allocation) -> Pointer | None:
        mapping = self.as_current(ipc.Mapping.of, allocation, self)
        if mapping is None:
            return None
        # As a CuPy array, it is ordered against the kernels that a user runs on it.
        whole = self.bytes(Pointer(mapping, mapping.address), allocation.nbytes)
        return Pointer(whole, mapping.address, self, producer="cupy")

    def mark(self, stream: Any) -> marks.Mark:
        """The handle of an event that follows all the work on `stream` so far."""
        return self.as_current(self._marks.record, ordering.handle(stream, self.index))

    def wait_for_mark(self, mark: marks.Mark, stream: Any) -> None:
        self.as_current(marks.wait_for, mark, ordering.handle(stream, self.index))

    @cached
    def _marks(self) -> marks.Marks:
        return self.as_current(marks.Marks)

    def lock(self, begin: int, end: int, readonly: bool) -> bool:
        return self.as_current(pages.lock, begin, end, readonly)

    def unlock(self, begin: int) -> None:
        self.as_current(pages.unlock, begin)

    def address_of_pinned(self, address: int) -> int:
        """Where the device has a pinned byte. Under WSL 2, that is not where the host has it."""
        found = self.as_current(driver.cuMemHostGetDevicePointer, address, 0)
        return int(checked(*found)[0])

    def raise_flag(self, address: int, value: int, after: Pointer, stream: Any) -> None:
        """Write 32 bits to an `address_of_pinned`, after the moves of a message so far."""

        def enqueue(handle: int) -> list[object]:
            checked(*driver.cuStreamWriteValue32(handle, address, value, 0))
            return []

        self._on_stream([after], stream, enqueue, blocking=False)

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

    def rows_by_key(
        self, keys: Array, size: int, home: int, drop: bool, in_place: bool, rows: Any
    ) -> tuple[list[tuple[int, Any]], Any, Any] | None:
        return sorting.rows_by_key(self, keys, size, home, drop, in_place, rows)

    def _has_whole_word(self, end: int) -> bool:
        """CUDA's memory checker knows where an allocation ends, to the byte."""
        return self.as_current(ipc.room_after, end - 1) >= -end % 4

    def _reaches_other(self, move: Move) -> bool:
        user, packed = move.user, move.packed
        if user.device and packed.device:
            return self._reaches_peer(packed)
        low, high = move.program.low, move.program.high
        host, low, high = (packed, 0, move.nbytes) if user.device else (user, low, high)
        return self.as_current(pages.is_mapped, host.address + low, host.address + high)

    def _reaches_peer(self, pointer: Pointer) -> bool:
        """Peer access covers only what `cudaMalloc` has given, as IPC does."""
        peer = pointer.device
        if not (isinstance(peer, Cuda) and self.as_current(ipc.opens_peer, self.index, peer.index)):
            return False
        parts = [piece._first for piece in parts_of(pointer)] or [pointer]
        return all(peer.export(part.address) for part in parts)
