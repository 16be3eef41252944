"""One OpenCL context: its memory, and the moves that its devices carry out."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import count
from math import gcd
from struct import pack
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from datatypes.folding import strided_bytes
from datatypes.layout import DeviceIndices, Indexed, Layout, Repeat, Run

from ...arrays import Array
from ...memory import Pointer, host_bytes
from ...scratch import Block, Lease, Pool
from ..accelerator import Accelerator
from ..in_flight import InFlight
from ..kernels.plan import Job, Plan
from ..kernels.source import text
from ..kernels.steps import WIDEST_WORD
from ..lane import Lane
from ..locks import Lock
from ..module import Completion, Move
from . import indices
from .commands import Commands
from .errors import running_out
from .lane import OpenclLane
from .loans import Loan

flags = cl.mem_flags


class Context(Accelerator):
    api, flat = "opencl", False
    dialect = text("dialect.h", __package__)

    _numbers = count()

    def __init__(self, context: Any) -> None:
        self._context, self._number = context, next(self._numbers)
        self._queue = cl.CommandQueue(context, context.devices[0])  # for memory that brings none
        self._pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self._queue))
        self._pinned = Pool(self.mapped)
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
        loan = pointer.owner
        if not nbytes:
            return self.empty(0, pointer, None)
        queue, offset = self.stream(None, pointer), pointer.address - loan.address
        return cl.array.Array(
            queue, nbytes, np.uint8, data=loan.lent, offset=offset, events=loan.events
        )

    def scratch(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        with running_out(nbytes):
            return self.pointer(Loan(self._pool.allocate(max(nbytes, 1))))

    def pinned(self, nbytes: int) -> Pointer:
        InFlight.release_finished()
        lease = Lease(nbytes, self._pinned)
        return Pointer(lease, lease.address, lender="pinned")

    def pointer(self, loan: Loan) -> Pointer:
        return Pointer(loan, loan.address, self, bool(loan.lent.flags & flags.READ_ONLY), "opencl")

    def upload(self, data: bytearray) -> Pointer:
        return self.pointer(Loan(self._filled(data)))

    def compile(self, source: str) -> Any:
        # NVIDIA's compiler has something to say about every kernel, whatever it is told.
        with self.lock, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Kernel(cl.Program(self._context, source).build(["-w"]), "move")

    def settle(self, pointer: Pointer, stream: Any) -> None:
        self._ordered([pointer], stream, True, lambda it: it.add(cl.enqueue_marker)).wait()

    def stream(self, given: Any, *ends: Pointer) -> Any:
        if given is None:
            loans = _loans([end for end in ends if end.device is self])
            return next((loan.queue for loan in loans if loan.queue is not None), self._queue)
        if not isinstance(given, cl.CommandQueue):
            raise TypeError(f"stream must be a CommandQueue for OpenCL memory, got {given!r}")
        if given.context != self._context:
            raise ValueError(f"stream is a queue of another context than the memory's: {given!r}")
        return given

    def lane(self, beside: Any) -> Lane:
        return OpenclLane(self, beside)

    def indices(
        self, given: Array, length: int
    ) -> tuple[DeviceIndices, tuple[int, int] | None] | None:
        return indices.checked(given, length, self)

    def reaches(self, move: Move) -> bool:
        user, packed = move.user, move.packed
        if user.lender == "pinned":
            return isinstance(move.layout, Run)
        return user.device is packed.device or packed.lender == "pinned"

    def start(self, move: Move) -> Completion:
        ends = move.user, move.packed
        return self._ordered(ends, move.stream, move.watched, partial(self._enqueue, move))

    def copy(self, move: Move, source: Layout, widest: int = WIDEST_WORD) -> Completion | None:
        """A kernel has one buffer for each side, and one for the target's indices."""
        ends, inner = (move.user, move.packed), source
        while isinstance(inner, Repeat):
            inner = inner.child
        if isinstance(inner, Indexed) or any(
            not end.device or end.separate_parts() for end in ends
        ):
            return None
        return super().copy(move, source, gcd(*(end.owner.alignment for end in ends)))

    def launch(self, job: Job, move: Move, flag: Pointer | None = None) -> Completion:
        ends = [move.user, move.packed, *filter(None, [flag])]
        return self._ordered(ends, move.stream, move.watched, partial(self._run, job, move, flag))

    def _ordered(
        self, ends: Sequence[Pointer], given: Any, watched: bool, add: Callable[[Commands], None]
    ) -> Completion:
        queue = self.stream(given, *ends)
        commands = Commands(queue, _loans(ends))
        commands.memory += [end for end in ends if end.device is None]
        add(commands)
        completion = commands.submit()
        if queue == self._queue and not watched:  # nobody else can order work after it
            completion.wait()
        return completion

    def _enqueue(self, move: Move, commands: Commands) -> None:
        for part in _each_part(move):
            if isinstance(part.layout, Run):
                _copy(commands, part.user + part.start, part.packed, part.nbytes, part.packing)
            elif part.packed.device:
                self._run(self._job(part), part, None, commands)
            else:  # a kernel cannot reach host memory
                spare, legs = self.relayed(part)
                commands.memory.append(spare)
                for leg in legs:
                    self._enqueue(leg, commands)

    def _job(self, move: Move) -> Job:
        plan, user, packed = move.layout.compiled(Plan, self), move.user, move.packed
        word = plan.word(user.address, packed.address, move.start)
        word = gcd(word, user.owner.alignment, packed.owner.alignment)
        return plan.job(move.start, move.nbytes, word)

    def _run(self, job: Job, move: Move, flag: Pointer | None, commands: Commands) -> None:
        ends = _offset(move.user) + job.user, _offset(move.packed) + job.packed
        chosen = [each.pointer for each in job.chains[0].indices]  # type: ignore[attr-defined]
        tables = [chain.tables for chain in job.chains]
        # As MOVE in dialect.h lists them.
        pointers = [move.user, move.packed, flag, *(chosen or [None]), *[*tables, None][:2]]
        # Any buffer will do for those that are unused. Most releases of pyopencl refuse None.
        buffers = [(pointer or move.user).owner.buffer for pointer in pointers]
        arguments = pack("3q", *ends, move.packing), self._constant(job.parameter.tobytes())
        commands.memory += chosen
        with self.lock:
            for number, argument in enumerate([*arguments, *buffers]):
                job.function.set_arg(number, argument)
            grid = job.blocks * job.threads, job.slabs
            commands.add(cl.enqueue_nd_range_kernel, job.function, grid, (job.threads, 1))

    def _filled(self, data: Any) -> Any:
        with running_out(len(data)):
            return cl.Buffer(self._context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=data)

    def mapped(self, nbytes: int) -> Block:
        """Drivers pin the memory of such a buffer, and copy to and from its mapping by DMA."""
        access = cl.map_flags.READ | cl.map_flags.WRITE
        with running_out(nbytes):
            buffer = cl.Buffer(self._context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, nbytes)
            array, _ = cl.enqueue_map_buffer(self._queue, buffer, access, 0, (nbytes,), np.uint8)
        return array, array.ctypes.data


_contexts: dict[Any, Context] = {}


def device_of(context: Any) -> Context:
    return _contexts.get(context) or _contexts.setdefault(context, Context(context))


def viewed(source: Any, name: str) -> Array:
    if isinstance(source, cl.array.Array):
        lent, queue, events = source.base_data, source.queue, source.events
        offset, shape, strides, dtype = source.offset, source.shape, source.strides, source.dtype
        context = source.context
    else:
        lent, queue, events, context = source, None, None, source.context
        offset, shape, strides, dtype = 0, (source.size,), (1,), np.dtype(np.uint8)
    if lent is None:  # an empty array has no buffer
        lent = cl.Buffer(context, flags.READ_WRITE, 1)
    if not isinstance(lent, cl.MemoryObjectHolder) or lent.type != cl.mem_object_type.BUFFER:
        raise BufferError(f"{name} must be in an OpenCL buffer, got a {type(lent).__name__}")

    shape, strides = tuple(map(int, shape)), tuple(map(int, strides))
    low, high, _, _ = strided_bytes(shape, strides, dtype.itemsize).reach
    if high > low and not 0 <= offset + low < offset + high <= lent.size:
        raise IndexError(
            f"{name} reaches from byte {offset + low} to {offset + high}, outside its buffer of "
            f"{lent.size} bytes"
        )
    pointer = device_of(context).pointer(Loan(lent, queue, events))
    return Array(pointer + int(offset), shape, strides, dtype)


def _loans(ends: Sequence[Pointer]) -> list[Loan]:
    pointers = [[part for part, _ in end.separate_parts()] or [end] for end in ends if end.device]
    return [pointer.owner for each in pointers for pointer in each]


def _each_part(move: Move) -> Iterator[Move]:
    """The move of each buffer that the window touches."""
    begin = 0
    for user, layout in move.user.separate_parts() or [(move.user, move.layout)]:
        start, stop = max(move.start, begin), min(move.start + move.nbytes, begin + layout.size)
        if start < stop:
            packed = move.packed + (start - move.start)
            yield Move(layout, user, packed, start - begin, stop - start, move.packing)
        begin += layout.size


def _offset(pointer: Pointer) -> int:
    return int(pointer.owner.offset(pointer.address))


def _copy(commands: Commands, user: Pointer, packed: Pointer, nbytes: int, packing: bool) -> None:
    ends, options = [], dict[str, Any]()
    for pointer, offset in zip(
        (packed, user) if packing else (user, packed), ("dst_offset", "src_offset"), strict=True
    ):
        ends.append(pointer.owner.buffer if pointer.device else host_bytes(pointer, nbytes))
        options |= {offset: _offset(pointer)} if pointer.device else {"is_blocking": False}
    if user.device and packed.device:
        options["byte_count"] = nbytes
    commands.add(cl.enqueue_copy, *ends, **options)
