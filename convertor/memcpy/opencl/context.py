"""One OpenCL context: its memory, and the moves that its devices carry out."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import count
from math import gcd
from struct import pack
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from datatypes.folding import strided_bytes
from datatypes.layout import DeviceIndices, Indexed, Repeat

from ...memory.array import Array
from ...memory.device import Index
from ...memory.in_flight import Completion, InFlight
from ...memory.locks import Lock
from ...memory.pointer import Pointer
from ...memory.pool import Pool
from ...memory.stream import Stream
from ...moves.move import Move
from ...moves.program import Program, parts_of
from ..accelerator import Accelerator
from ..kernels.jobs import Job, Jobs
from ..kernels.source import text
from ..kernels.steps import WIDEST_WORD
from . import indices
from .commands import Commands
from .copies import add_copy, allows_copy, check_readable, from_device, offset_of
from .errors import running_out
from .handles import BufferHandle
from .stream import OpenclStream

flags = cl.mem_flags
PAGE_LOCKED = "pinned", "mapped"


class Context(Accelerator):
    api, memory, flat = "opencl", "opencl", False
    dialect = text("dialect.h", __package__)

    _numbers = count()

    def __init__(self, context: Any) -> None:
        self._context, self._number = context, next(self._numbers)
        self._queue = cl.CommandQueue(context, context.devices[0])  # for memory that brings none
        self._allocate = cl.tools.ImmediateAllocator(self._queue)
        self._scratch = Pool(self._block)
        self._pinned = Pool(self.mapped, producer="mapped")
        self._constant = lru_cache(maxsize=256)(self._filled)  # a program repeats its jobs
        self.lock = Lock()  # neither warning filters nor kernel arguments are per thread

    def __str__(self) -> str:
        return f"opencl:{self._number}"

    def empty(self, nbytes: int, beside: Pointer, stream: Any) -> Any:
        queue = self.stream(None, beside)
        queue = self.stream(stream) if queue == self._queue else queue
        with running_out(nbytes):
            return cl.array.Array(queue, nbytes, np.uint8)

    def bytes(self, pointer: Pointer, nbytes: int) -> Any:
        handle = pointer.owner
        if not nbytes:
            return self.empty(0, pointer, None)
        queue, offset = self.stream(None, pointer), pointer.address - handle.address
        return cl.array.Array(
            queue, nbytes, np.uint8, data=handle.given, offset=offset, events=handle.events
        )

    def scratch(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        lease = self._scratch.lease(nbytes).owner
        return self.pointer(BufferHandle(lease.owner, lease=lease))

    def _block(self, nbytes: int) -> tuple[object, int]:
        with running_out(nbytes):
            return self._allocate(nbytes), 0

    def pinned(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        return self._pinned.lease(nbytes)

    def pointer(self, handle: BufferHandle) -> Pointer:
        return Pointer(
            handle, handle.address, self, bool(handle.given.flags & flags.READ_ONLY), "opencl"
        )

    def upload(self, data: bytearray) -> Pointer:
        return self.pointer(BufferHandle(self._filled(data)))

    def compile(self, source: str) -> Any:
        # NVIDIA's compiler has something to say about every kernel, whatever it is told.
        with self.lock, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Kernel(cl.Program(self._context, source).build(["-w"]), "move")

    def synchronize(self, pointer: Pointer, stream: Any) -> None:
        self._ordered([pointer], stream, True, lambda it: it.add(cl.enqueue_marker)).wait()

    def stream(self, given: Any, *ends: Pointer) -> Any:
        if given is None:
            handles = _handles([end for end in ends if end.device is self])
            return next(
                (handle.queue for handle in handles if handle.queue is not None), self._queue
            )
        if not isinstance(given, cl.CommandQueue):
            raise TypeError(f"stream must be a CommandQueue for OpenCL memory, got {given!r}")
        if given.context != self._context:
            raise ValueError(f"stream is a queue of another context than the memory's: {given!r}")
        return given

    def new_stream(self, beside: Any) -> Stream:
        return OpenclStream(self, beside)

    def indices(self, given: Sequence[Index], origin: int) -> DeviceIndices | None:
        return indices.checked(given, self)

    def lies_on_host(self, pointer: Pointer, low: int, high: int) -> bool:
        return any(low < each.host.stop and each.host.start < high for each in _handles([pointer]))

    def reaches(self, move: Move) -> bool:
        user, packed = move.user, move.packed
        if user.producer in PAGE_LOCKED:
            return move.program.contiguous
        return user.device is packed.device or packed.producer in PAGE_LOCKED

    def start(self, move: Move) -> Completion:
        ends, parts = (move.user, move.packed), move.split()
        for part in parts:
            if not part.program.contiguous:
                check_readable(part)
        return self._ordered(ends, move.stream, move.watched, partial(self._enqueue, parts))

    def copy(self, move: Move, source: Program, widest: int = WIDEST_WORD) -> Completion | None:
        """A kernel has one buffer for each side, and one for the target's indices."""
        ends, inner = (move.user, move.packed), source.layout
        while isinstance(inner, Repeat):
            inner = inner.child
        if isinstance(inner, Indexed) or any(not end.device or parts_of(end) for end in ends):
            return None
        return super().copy(move, source, gcd(*(end.owner.alignment for end in ends)))

    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        check_readable(move)
        ends = [move.user, move.packed, *filter(None, [flag])]
        return self._ordered(ends, move.stream, move.watched, partial(self._run, job, move, flag))

    def _ordered(
        self, ends: Sequence[Pointer], given: Any, watched: bool, add: Callable[[Commands], None]
    ) -> Completion:
        queue = self.stream(given, *ends)
        commands = Commands(queue, _handles(ends))
        commands.memory += [end for end in ends if end.device is None]
        add(commands)
        completion = commands.submit()
        if queue == self._queue and not watched:  # nobody else can order work after it
            completion.wait()
        return completion

    def _enqueue(self, parts: list[Move], commands: Commands) -> None:
        """Each lies in one buffer, since a kernel reaches only one."""
        for part in parts:
            if part.program.contiguous and allows_copy(part):
                add_copy(commands, part.user + part.start, part.packed, part.nbytes, part.packing)
            elif part.user.device and part.packed.device:
                self._run(self._job(part), part, None, commands)
            else:  # a kernel cannot reach host memory, nor the host such a buffer
                bounce, stages = self.bounced(part if part.user.device else from_device(part))
                commands.memory.append(bounce)
                self._enqueue(stages, commands)

    def _job(self, move: Move) -> Job:
        jobs, user, packed = self.compiled(move.layout, Jobs), move.user, move.packed
        word = jobs.word(user.address, packed.address, move.start)
        word = gcd(word, user.owner.alignment, packed.owner.alignment)
        return jobs.job(move.start, move.nbytes, word)

    def _run(self, job: Job, move: Move, flag: Pointer | None, commands: Commands) -> None:
        ends = offset_of(move.user) + job.user, offset_of(move.packed) + job.packed
        chosen = [each.pointer for each in job.chains[0].indices]  # type: ignore[attr-defined]
        tables = [chain.tables for chain in job.chains]
        # As MOVE in dialect.h lists them.
        pointers = [move.user, move.packed, flag, *(chosen or [None]), *[*tables, None][:2]]
        # Any buffer will do for those that are unused. Most releases of pyopencl refuse None.
        buffers = [(pointer or move.user).owner.buffer for pointer in pointers]
        arguments = pack("3q", *ends, move.packing), self._constant(job.parameter)
        commands.memory += chosen
        with self.lock:
            for number, argument in enumerate([*arguments, *buffers]):
                job.function.set_arg(number, argument)
            grid = job.blocks * job.threads, job.slabs
            commands.add(cl.enqueue_nd_range_kernel, job.function, grid, (job.threads, 1))

    def _filled(self, data: Any) -> Any:
        with running_out(len(data)):
            return cl.Buffer(self._context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=data)

    def mapped(self, nbytes: int) -> tuple[object, int]:
        """Drivers pin the memory of such a buffer, and copy to and from its mapping by DMA."""
        access = cl.map_flags.READ | cl.map_flags.WRITE
        with running_out(nbytes):
            buffer = cl.Buffer(self._context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, nbytes)
            array, _ = cl.enqueue_map_buffer(self._queue, buffer, access, 0, (nbytes,), np.uint8)
        return array, array.ctypes.data


_contexts: WeakValueDictionary[int, Context] = WeakValueDictionary()  # by their handles


def device_of(holder: Any, context: Any) -> Context:
    """That of a user's queue or buffer. Its kernels and pools last as long as any such holder."""
    device = _contexts.get(context.int_ptr)
    device = device or _contexts.setdefault(context.int_ptr, Context(context))
    holder._convertor_device = device  # pyopencl's objects take no weak references
    return device


def viewed(source: Any, name: str) -> Array:
    if isinstance(source, cl.array.Array):
        given, queue, events = source.base_data, source.queue, source.events
        offset, shape, strides, dtype = source.offset, source.shape, source.strides, source.dtype
        context = source.context
    else:
        given, queue, events, context = source, None, None, source.context
        offset, shape, strides, dtype = 0, (source.size,), (1,), np.dtype(np.uint8)
    if given is None:  # an empty array has no buffer
        given = cl.Buffer(context, flags.READ_WRITE, 1)
    if not isinstance(given, cl.MemoryObjectHolder) or given.type != cl.mem_object_type.BUFFER:
        raise BufferError(f"{name} must be in an OpenCL buffer, got a {type(given).__name__}")

    offset, shape, strides = int(offset), tuple(map(int, shape)), tuple(map(int, strides))
    low, high, _, _ = strided_bytes(shape, strides, dtype.itemsize).reach
    if high > low and not 0 <= offset + low < offset + high <= given.size:
        raise IndexError(
            f"{name} reaches from byte {offset + low} to {offset + high}, outside its buffer of "
            f"{given.size} bytes"
        )
    pointer = device_of(queue or given, context).pointer(BufferHandle(given, queue, events))
    return Array(pointer + offset, shape, strides, dtype)


def _handles(ends: Sequence[Pointer]) -> list[BufferHandle]:
    pointers = [[piece._first for piece in parts_of(end)] or [end] for end in ends if end.device]
    return [pointer.owner for each in pointers for pointer in each]
