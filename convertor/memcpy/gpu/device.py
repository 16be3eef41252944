"""One GPU: its memory, and the moves that it carries out."""

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from datatypes.axes import is_disjoint
from datatypes.layout import EMPTY, DeviceIndices
from datatypes.value import cached

from ...memory.array import Array
from ...memory.device import Index
from ...memory.in_flight import Completion
from ...memory.pointer import Pointer
from ...memory.stream import Stream
from ...memory.watching import wait_for_peers, watch_collector
from ...moves.instructions import Instruction
from ...moves.move import Move
from ...moves.program import DeviceGather, parts_of
from ..accelerator import Accelerator
from ..copies import Arithmetic, Copy, Queueing, Side
from ..kernels import paired
from ..kernels.jobs import Job
from . import commands, events, indices
from .arithmetic import Computation
from .blocks import Blocks
from .errors import running_out
from .launcher import Launcher
from .launches import LARGE_BYTES, computation_of, launches, word_of
from .launching import Launching
from .ordering import is_capturing
from .stream import GpuStream
from .timeline import GpuTimeline

BYTE = np.dtype(np.uint8)


class Gpu(Launcher, Accelerator):
    memory, flat = "rocm" if runtime.is_hip else "cuda", True
    Event, takes_large_parameters = events.Event, False

    def __init__(self, index: int) -> None:
        super().__init__(index)
        watch_collector()
        self._loaded: list[Any] = []  # kernels, which stay so for jobs and captured graphs
        self.blocks = Blocks(self)
        self._scratch, self._pinned = self.blocks.scratch, self.blocks.pinned

    def __str__(self) -> str:
        return f"{self.api}:{self.index}"

    @staticmethod
    def index_at(address: int) -> int:
        """The device that holds `address`. An empty array has address 0, and belongs to any."""
        index = runtime.pointerGetAttributes(address).device if address else runtime.getDevice()
        if index < 0:
            raise BufferError(f"the device array's address {address:#x} is on no GPU")
        return int(index)

    @staticmethod
    def described() -> list[str]:
        found = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
        return [f"{it['name'].decode()}, {it['totalGlobalMem'] / 2**30:.0f} GiB" for it in found]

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
        wait_for_peers()  # loading a kernel waits for all work on the device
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
        self.as_current(events.synchronize, stream)
        return tables

    @cached
    def _uploads(self) -> Any:
        return self.new_stream(None).handle

    def synchronize(self, pointer: Pointer, stream: Any) -> None:
        def wait(handle: int) -> list[object]:
            if is_capturing(handle):
                events.synchronize(handle)  # to fail, where the wait for a move would not
            return []

        self._on_stream([pointer], stream, wait, blocking=True)

    def new_stream(self, beside: Any) -> Stream:
        return GpuStream(self)

    def timeline(
        self, stream: Any, pointers: list[Pointer], memory: list[Any], end_later: Any
    ) -> Any:
        return GpuTimeline(self, stream, pointers, memory, end_later)

    def may_wait(self) -> bool:
        """Whether a call may wait for all work on the device, as one that frees or unmaps does."""
        return self.blocks.may_wait()

    def release_graphs(self) -> None:
        """Drop the memory of the captured graphs that are gone."""

    def _reaches_other(self, move: Move) -> bool:
        """Whether kernels reach a move's other memory: another GPU's, or the program's own."""
        return False

    def _has_whole_word(self, end: int) -> bool:
        """Whether atomics may touch the aligned word that some bytes `end` within."""
        return True

    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        pointers = [move.user, move.packed, *filter(None, [flag])]
        return self.ordered(pointers, move, partial(commands.enqueue_job, self, job, move))

    def combine(self, copy: Copy, stream: Any) -> Completion | None:
        """Without sorting its indices, a target is taken to repeat some."""
        target, source, _, nbytes, arithmetic, _ = copy
        assert arithmetic
        computation = Computation.of(arithmetic, not target.layout.compiled(is_disjoint, False))
        if not (computation and self._is_aligned(target, computation)):
            return None
        words = range(nbytes // computation.size)
        job = paired.job(target.layout, source.layout, words, computation.paired(), self)
        move = Move(target.layout, target.first, source.first, 0, nbytes, False, stream, False)
        return self.launch(job, move)

    def combine_whole(self, move: Move, arithmetic: Arithmetic) -> Completion | None:
        is_taken = isinstance(move.program, DeviceGather)  # which has built no layout
        may_repeat = is_taken or not move.layout.compiled(is_disjoint, False)
        computation = Computation.of(arithmetic, may_repeat)
        is_near = move.packed.device is self or move.packed.producer == "pinned"
        if not (computation and is_near and commands.can_combine(move, computation)):
            return None
        work = partial(commands.enqueue_combination, self, move, computation)
        return self.ordered([move.user, move.packed], move, work)

    def _is_aligned(self, target: Side, computation: Computation) -> bool:
        """Whether the elements are, and an atomic on a narrow one stays within its allocation."""
        first, reach = target.first, target.layout.reach
        if gcd(first.address, reach.grain) % computation.size:
            return False
        if not computation.is_atomic or computation.size >= 4:
            return True
        pieces = [piece._first.address + piece._program.high for piece in parts_of(first)]
        ends = pieces or [first.address + reach.high]
        return all(self._has_whole_word(end) for end in ends if end % 4)

    def encodes(self, copy: Copy, queueing: Queueing) -> bool:
        """A large copy across the bus is left to `start`, which has a way for each case."""
        if copy.arithmetic is None:
            is_within = copy.target.first.device is copy.source.first.device
            return is_within or copy.stop - copy.start < LARGE_BYTES
        if not (
            (computation := computation_of(copy)) and self._is_aligned(copy.target, computation)
        ):
            return False
        return word_of(copy, queueing.alignment) % computation.size == 0

    def instructions(self, copies: list[Copy], queueing: Queueing) -> list[Instruction]:
        assert queueing.timeline
        found = launches(copies, self, queueing.alignment)
        return [Launching(launch, queueing.timeline) for launch in found]

    def indices(self, given: Sequence[Index], origin: int) -> DeviceIndices | None:
        return indices.checked(self, given, origin)

    def flattened(self, given: list[Array]) -> list[Array]:
        """Indices on one axis: the true places of a mask, or else arrays broadcast together."""
        arrays = [self._ready(each) for each in given]
        with running_out(8 * max(each.size for each in arrays), self):
            if arrays[0].dtype.kind == "b":
                events.synchronize(cupy.cuda.get_current_stream().ptr)  # as CuPy would; MPI moves
                arrays = [cupy.flatnonzero(arrays[0])]
            else:
                arrays = [each.reshape(-1) for each in cupy.broadcast_arrays(*arrays)]
        return [
            Array(Pointer(a, a.data.ptr, self, producer="cupy"), a.shape, a.strides, a.dtype)
            for a in arrays
        ]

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
