"""The commands that carry out moves: copies, a layout's own kernel, or one kernel for a batch."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ...memory.pointer cimport Pointer
from ...moves.move cimport Move, Part
from ...moves.program cimport DeviceGather, Joined, Program
from .backlog cimport make_room
from .ordering cimport is_capturing

from functools import lru_cache

from cupy.cuda import driver, runtime

from datatypes.axes import axes_of
from datatypes.layout import Indexed

from ..indices import Checked
from ..kernels.jobs import Jobs
from ..kernels.steps import LARGEST_POSITION
from .batches import batch_kernel

launch_kernel = driver.launchKernel  # RawKernel takes twice as long

cdef enum:
    # From this size on, a move is worth commands of its own. A kernel crosses the bus as fast as
    # the copy engines, but for single bytes (colour-plane: 70%), which stop in device memory; and
    # for stores that straddle the bus's packets (fft-pencil into a pinned NumPy array: 84%).
    LARGE_BYTES = 4 << 20
    PACKET_BYTES = 128
    # Within a device, a `take` stays in a batch up to this size, since its own job would be new.
    # It is no more than a slab of `grids.py`, since a batch moves only one.
    LARGEST_PIECE = 512 << 20
    # The parameters of a batch. On an H200 a launch costs 3.8 us up to the first size, and 6.3
    # with the second, which needs compute capability 7.
    SMALL_BATCH = 4000
    LARGE_BATCH = 32000
    LARGE_BATCH_ENTRIES = 8  # of a stream's queue
    # A copy engine takes 3 us for a command and 1.3 ns for a row. On a shared device it is worth
    # this much time, since it needs no turn there.
    COPY_NS = 3000
    ROW_PS = 1300
    COPIES_NS = 32000
    DEFAULT_KIND = 4  # cudaMemcpyDefault


cdef struct Piece:  # in batch.cuh, up to its chain
    int64_t user, packed
    unsigned words, first_block


cdef struct Pitched:  # cudaMemcpy3DParms' array, position and pitched pointer, for one side
    size_t array, x, y, z, address, pitch, width, height


cdef struct Copy:  # cudaMemcpy3DParms
    Pitched source, target
    size_t width, height, depth, kind


cdef dict shapes = {}  # interned, and few


@cython.final
cdef class Kernels:
    """A layout's `jobs`, and what a batch takes of it: its encoded `chain`, for a `shape`."""

    cdef object jobs, shape
    cdef bytes chain
    cdef list memory
    cdef int64_t widest
    # The last job, and its fragment and word.
    cdef object job
    cdef int64_t start, nbytes, word

    def __init__(self, jobs):
        self.jobs, self.memory, self.widest = jobs, jobs.memory, jobs.widest
        self.shape = shapes.setdefault(jobs.chain.shape, jobs.chain.shape)
        self.chain = jobs.chain.encoded(self.shape)

    cdef job_for(self, int64_t start, int64_t nbytes, int64_t word):
        with cython.critical_section(self):
            if self.start == start and self.nbytes == nbytes and self.word == word:
                return self.job
        job = self.jobs.job(start, nbytes, word)
        with cython.critical_section(self):
            self.job, self.start, self.nbytes, self.word = job, start, nbytes, word
        return job


@cython.final
cdef class Code:
    """What one GPU has compiled from a layout. The layout keeps it, so it must not keep that."""

    cdef object gpu
    cdef Copy box  # of a layout that a copy engine can read; any other has no rows
    cdef Kernels kernels  # from the first launch on

    def __init__(self, layout, gpu):
        self.gpu, axes = gpu, axes_of(layout)
        if axes is None or len(axes) > 3:
            return
        width, _ = axes.pop()
        height, pitch = axes.pop() if axes else (1, width)
        depth, step = axes.pop() if axes else (1, height * pitch)
        if 0 < width <= pitch and height * pitch <= step < 2**31 and step % pitch == 0:
            self.box.source = Pitched(0, 0, 0, 0, 0, pitch, width, step // pitch)
            self.box.target = Pitched(0, 0, 0, 0, 0, width, width, height)
            self.box.width, self.box.height, self.box.depth = width, height, depth
            self.box.kind = DEFAULT_KIND


cdef Code code_of(Program program, gpu):
    cdef Code code
    with cython.critical_section(program):  # another GPU's may take its place
        code = <Code>program.on_device
    if code is None or code.gpu is not gpu:
        code = program.layout.compiled(Code, gpu)
        with cython.critical_section(program):
            program.on_device = code
    return code


cdef Kernels kernels_of(Program program, gpu):
    cdef Code code = code_of(program, gpu)
    cdef Kernels kernels
    with cython.critical_section(code):
        kernels = code.kernels
    if kernels is None:
        kernels = Kernels(gpu.compiled(program.layout, Jobs))
        with cython.critical_section(code):
            code.kernels = kernels
    return kernels


cdef Kernels piece_of(Program program, gpu):
    """What a batch needs of a program. Only the indices' address is new in each `take`."""
    if type(program) is not DeviceGather:
        return kernels_of(program, gpu)
    cdef DeviceGather gather = <DeviceGather>program
    cdef Kernels like, ours = Kernels.__new__(Kernels)
    like, at = any_gather(gather.entry, gather.stride, gather.length >= LARGEST_POSITION, gpu)
    cdef int64_t address = gather.indices.address
    ours.chain = like.chain[:at] + (<char *>&address)[:8] + like.chain[at + 8 :]
    ours.shape, ours.widest, ours.memory = like.shape, like.widest, [*like.memory, gather.indices]
    return ours


@lru_cache(maxsize=256)
def any_gather(Program entry, stride, is_long, gpu):
    """The kernels for one entry of a short or a long axis, and where the chain has the indices."""
    indices, length = Checked(Pointer(None, 0), 1), LARGEST_POSITION if is_long else 2
    layout = Indexed(indices, length, stride, entry.layout)
    cdef Kernels kernels = kernels_of(Program(layout), gpu)
    return kernels, kernels.jobs.chain.indices_at


cdef inline int64_t lowest_bit(int64_t bits) noexcept:
    return bits & -bits


cdef enqueue(gpu, list moves, uintptr_t stream, list memory):
    """Enqueue moves of one direction, each in one buffer. Add what they need to `memory`."""
    cdef Move move = moves[0]
    if len(moves) == 1 and type(move.program) not in (Joined, DeviceGather):
        return enqueue_alone(gpu, move, stream, memory)
    cdef dict batches = {}
    cdef Batch batch = None
    cdef Kernels kernels
    cdef Part part
    cdef int64_t most
    for move in moves:
        part.nbytes = 0
        while move.advance(&part):
            is_gather = type(<Program>part.program) is DeviceGather
            most = LARGEST_PIECE if is_gather and move.packed.device is not None else LARGE_BYTES
            if not part.nbytes == (<Program>part.program).size < most:
                enqueue_alone(gpu, move.only(&part), stream, memory)
                continue
            kernels = piece_of(<Program>part.program, gpu)
            if batch is None or batch.shape is not kernels.shape:
                batch = batches.get(kernels.shape)
                if batch is None:
                    batch = batches[kernels.shape] = Batch(gpu, kernels, move.packing, stream)
            batch.add(kernels, &part)
            if kernels.memory:
                memory.extend(kernels.memory)
    for batch in batches.values():
        batch.launch()


cdef enqueue_alone(gpu, Move move, uintptr_t stream, list memory):
    cdef int64_t user = move.user.address, packed = move.packed.address, start = move.start
    make_room(gpu, stream)
    if move.program.contiguous:
        target, source = (packed, user + start) if move.packing else (user + start, packed)
        return runtime.memcpyAsync(target, source, move.nbytes, DEFAULT_KIND, stream)
    cdef Kernels kernels = kernels_of(move.program, gpu)
    cdef int64_t word = lowest_bit(kernels.widest | user | (packed - start)), head = 0
    if move.packed.device is None and move.nbytes >= LARGE_BYTES:
        if word == 1 and not is_capturing(stream):
            bounce, stages = gpu.bounced(move)
            memory.append(bounce)
            for stage in stages:
                enqueue_alone(gpu, stage, stream, memory)
            return
        head = -packed & (PACKET_BYTES - 1)
    if head:
        launch(kernels.job_for(start, head, word), user, packed, move.packing, stream)
    job = kernels.job_for(start + head, move.nbytes - head, word)
    launch(job, user, packed + head, move.packing, stream)
    memory.extend(kernels.memory)


cdef launch(job, int64_t user, int64_t packed, bint packing, uintptr_t stream):
    """Launch a job's kernel on the memory at two addresses."""
    function, blocks, slabs, threads, parameter, user_offset, packed_offset, _ = <tuple>job
    cdef int64_t[3] ends = [user + <int64_t>user_offset, packed + <int64_t>packed_offset, packing]
    cdef void *parameters[2]
    parameters[0], parameters[1] = ends, <char *><bytes>parameter
    launch_kernel(function, blocks, slabs, 1, threads, 1, 1, 0, stream, <uintptr_t>parameters, 0)


def enqueue_job(gpu, job, Move move, uintptr_t stream):
    """Launch a job on the memory of a move, and return the memory that it needs."""
    make_room(gpu, stream)
    launch(job, move.user.address, move.packed.address, move.packing, stream)
    return [each for chain in job.chains for each in chain.memory]


def can_combine(Move move, computation):
    """Whether `enqueue_combination` serves a move."""
    cdef Program program = move.program
    cdef int64_t bits = move.user.address, size = computation.size
    if not 0 < move.nbytes == program.size < LARGEST_PIECE:
        return False
    if computation.is_atomic and size < 4:  # it would touch the element's neighbours
        return False
    if type(program) is DeviceGather:
        bits |= (<DeviceGather>program).stride
        program = (<DeviceGather>program).entry
    return (bits | <int64_t>program.layout.reach.grain) % size == 0


def enqueue_combination(gpu, Move move, computation, uintptr_t stream):
    """Launch an unpack with an operation, and return the memory that it needs."""
    cdef Kernels kernels = piece_of(move.program, gpu)
    cdef Batch batch = Batch(gpu, kernels, False, stream)
    cdef Part part
    part.nbytes = 0
    move.advance(&part)
    batch.computation = computation
    batch.add(kernels, &part)
    batch.launch()
    return kernels.memory


@cython.final
cdef class Batch:
    """Whole pieces whose kernels have one shape, as many to a launch as there is room for."""

    cdef object gpu, shape
    cdef object computation  # of an unpack with an operation, whose words are elements
    cdef uintptr_t stream
    cdef unsigned[2] head  # `Head` in batch.cuh: how many there are, and whether they are packed
    cdef char *pieces
    cdef int64_t size, room, bits  # of one piece and of all; and what their word must divide

    def __init__(self, gpu, Kernels like, bint packing, uintptr_t stream):
        self.gpu, self.shape, self.stream, self.head[1] = gpu, like.shape, stream, packing
        self.size = sizeof(Piece) + len(like.chain)
        self.room = LARGE_BATCH if gpu.takes_large_parameters else SMALL_BATCH
        self.pieces = <char *>PyMem_Malloc(self.room)
        if not self.pieces:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.pieces)

    cdef add(self, Kernels kernels, const Part *part):
        if (self.head[0] + 1) * self.size > self.room:
            self.launch()
        cdef Piece *piece = <Piece *>(self.pieces + self.head[0] * self.size)
        piece[0] = Piece((<Pointer>part.user).address, part.packed, part.nbytes, 0)
        memcpy(piece + 1, <char *>kernels.chain, self.size - sizeof(Piece))
        self.bits |= kernels.widest | piece.user | piece.packed
        self.head[0] += 1

    cdef launch(self):
        computation = self.computation
        cdef int64_t word = lowest_bit(self.bits) if computation is None else computation.size
        room = SMALL_BATCH if self.head[0] * self.size <= SMALL_BATCH else LARGE_BATCH
        function, threads, per_block = batch_kernel(self.shape, word, room, computation, self.gpu)
        make_room(self.gpu, self.stream, LARGE_BATCH_ENTRIES if room == LARGE_BATCH else 1)
        cdef unsigned i, blocks = 0, block_words = per_block, word_bytes = word
        cdef Piece *piece
        for i in range(self.head[0]):
            piece = <Piece *>(self.pieces + i * self.size)
            piece.words, piece.first_block = piece.words // word_bytes, blocks
            blocks += (piece.words - 1) // block_words + 1
        cdef void *parameters[2]
        parameters[0], parameters[1] = self.head, self.pieces
        launch_kernel(
            function, blocks, 1, 1, threads, 1, 1, 0, self.stream, <uintptr_t>parameters, 0
        )
        self.head[0] = self.bits = 0


cdef bint enqueue_copies(gpu, list moves, uintptr_t stream) except -1:
    """Pack to pinned memory with a copy engine, if the moves are whole boxes of few enough rows."""
    cdef list parts = [part for each in moves for part in each.split()]
    cdef Move move
    cdef Copy box
    cdef double nanoseconds = 0
    for move in parts:
        box = code_of(move.program, gpu).box
        nanoseconds += COPY_NS + 1e-3 * ROW_PS * box.height * box.depth
        if box.height == 0 or move.nbytes < move.program.size or nanoseconds > COPIES_NS:
            return False
    for move in parts:
        if move.program.contiguous:
            enqueue_alone(gpu, move, stream, [])
        else:
            box = code_of(move.program, gpu).box
            box.source.address, box.target.address = move.user.address, move.packed.address
            runtime.memcpy3DAsync(<uintptr_t>&box, stream)
    return True
