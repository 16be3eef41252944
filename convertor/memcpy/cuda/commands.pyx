"""The commands that carry out moves: copies, a layout's own kernel, or one kernel for a batch."""

cimport cython
from libc.string cimport memcpy

from ..module cimport Move
from ..program cimport Program
from .ordering cimport is_capturing

from cupy.cuda import driver, runtime

from datatypes.axes import axes_of

from ..kernels.jobs import Jobs
from .batches import batch_kernel

launch_kernel = driver.launchKernel  # RawKernel takes twice as long

cdef enum:
    # From this size on, a move is worth commands of its own. A kernel crosses the bus as fast as
    # the copy engines, but for single bytes (colour-plane: 70%), which stop in device memory; and
    # for stores that straddle the bus's packets (fft-pencil into a pinned NumPy array: 84%).
    LARGE_BYTES = 4 << 20
    PACKET_BYTES = 128
    # The parameters of a batch. On an H200 a launch costs 3.8 us up to the first size, and 6.3
    # with the second, which needs compute capability 7.
    SMALL_BATCH = 4000
    LARGE_BATCH = 32000
    # A copy engine takes 3 us for a command and 1.3 ns for a row. It needs no turn on the device,
    # for which a kernel waits 270 us if another rank shares that. So it is worth this much time.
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


@cython.final
cdef class Code:
    """What one GPU has compiled from a layout. It is kept with that, so holds no reference to it."""

    cdef object gpu
    cdef Copy box  # of a layout that a copy engine can read; any other has no rows
    # From the first launch on:
    cdef object jobs, shape
    cdef bytes chain
    cdef list memory
    cdef int64_t widest
    # The last job, and its fragment and word.
    cdef object job
    cdef int64_t start, nbytes, word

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
    if program.on_device is None or (<Code>program.on_device).gpu is not gpu:
        program.on_device = program.layout.compiled(Code, gpu)
    return <Code>program.on_device


cdef Code kernels_of(Program program, gpu):
    cdef Code code = code_of(program, gpu)
    if code.jobs is None:
        jobs = program.layout.compiled(Jobs, gpu)
        code.shape, code.chain = jobs.chain.shape, jobs.chain.encoded(jobs.chain.shape)
        code.memory, code.widest, code.jobs = jobs.memory, jobs.widest, jobs
    return code


cdef inline int64_t lowest_bit(int64_t bits) noexcept:
    return bits & -bits


cdef enqueue(gpu, list moves, uintptr_t stream, list memory):
    """Enqueue moves of one direction, each in one buffer. Add what they need to `memory`."""
    cdef Move move
    cdef dict batches = None
    for move in moves:
        if len(moves) > 1 and move.nbytes == move.program.size < LARGE_BYTES:
            batches = batches or {}
            batches.setdefault(kernels_of(move.program, gpu).shape, []).append(move)
        else:
            enqueue_alone(gpu, move, stream, memory)
    if batches is not None:
        for batch in batches.values():
            enqueue_batch(gpu, batch, stream, memory)


cdef enqueue_alone(gpu, Move move, uintptr_t stream, list memory):
    cdef int64_t user = move.user.address, packed = move.packed.address, start = move.start
    if move.program.contiguous:
        target, source = (packed, user + start) if move.packing else (user + start, packed)
        return runtime.memcpyAsync(target, source, move.nbytes, DEFAULT_KIND, stream)
    cdef Code code = kernels_of(move.program, gpu)
    cdef int64_t word = lowest_bit(code.widest | user | (packed - start)), head = 0
    if move.packed.device is None and move.nbytes >= LARGE_BYTES:
        if word == 1 and not is_capturing(stream):
            bounce, stages = gpu.bounced(move)
            memory.append(bounce)
            for stage in stages:
                enqueue_alone(gpu, stage, stream, memory)
            return
        head = -packed & (PACKET_BYTES - 1)
    if head:
        launch(job_of(code, start, head, word), user, packed, move.packing, stream)
    job = job_of(code, start + head, move.nbytes - head, word)
    launch(job, user, packed + head, move.packing, stream)
    memory.extend(code.memory)


cdef job_of(Code code, int64_t start, int64_t nbytes, int64_t word):
    if not (code.start == start and code.nbytes == nbytes and code.word == word):
        job = code.jobs.job(start, nbytes, word)
        code.job, code.start, code.nbytes, code.word = job, start, nbytes, word
    return code.job


cpdef launch(job, int64_t user, int64_t packed, bint packing, uintptr_t stream):
    """Launch a job's kernel on the memory at two addresses."""
    function, blocks, slabs, threads, parameter, user_offset, packed_offset, _ = <tuple>job
    cdef int64_t[3] ends = [user + <int64_t>user_offset, packed + <int64_t>packed_offset, packing]
    cdef void *parameters[2]
    parameters[0], parameters[1] = ends, <char *><bytes>parameter
    launch_kernel(function, blocks, slabs, 1, threads, 1, 1, 0, stream, <uintptr_t>parameters, 0)


cdef enqueue_batch(gpu, list moves, uintptr_t stream, list memory):
    """Enqueue whole pieces whose kernels have one shape, as many to a launch as there is room for."""
    if len(moves) == 1:
        return enqueue_alone(gpu, moves[0], stream, memory)
    cdef Move move
    cdef Code code
    cdef int64_t bits = 0
    for move in moves:
        code = kernels_of(move.program, gpu)
        bits |= code.widest | move.user.address | move.packed.address
        memory.extend(code.memory)
    cdef int64_t word = lowest_bit(bits), size = sizeof(Piece) + len(code.chain)
    cdef int64_t room = SMALL_BATCH
    if len(moves) * size > room and gpu.takes_large_parameters:
        room = LARGE_BATCH
    function, threads, per_block = batch_kernel(code.shape, word, room, gpu)

    cdef int64_t[LARGE_BATCH >> 3] batch
    cdef unsigned[2] head = [0, move.packing]
    cdef void *parameters[2]
    cdef unsigned blocks = 0, block_words = per_block
    cdef Piece *piece
    parameters[0], parameters[1] = head, batch
    for number, move in enumerate(moves, 1):
        piece = <Piece *>(<char *>batch + head[0] * size)
        piece[0] = Piece(move.user.address, move.packed.address, move.nbytes // word, blocks)
        chain = kernels_of(move.program, gpu).chain
        memcpy(piece + 1, <char *>chain, size - sizeof(Piece))
        blocks += (piece.words - 1) // block_words + 1
        head[0] += 1
        if head[0] == room // size or number == len(moves):
            launch_kernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, <uintptr_t>parameters, 0)
            head[0] = blocks = 0


cdef bint enqueue_copies(gpu, list moves, uintptr_t stream) except -1:
    """Pack to pinned memory with a copy engine, if the moves are whole boxes of few enough rows."""
    cdef Move move
    cdef Copy box
    cdef double nanoseconds = 0
    for move in moves:
        box = code_of(move.program, gpu).box
        nanoseconds += COPY_NS + 1e-3 * ROW_PS * box.height * box.depth
        if box.height == 0 or move.nbytes < move.program.size or nanoseconds > COPIES_NS:
            return False
    for move in moves:
        if move.program.contiguous:
            enqueue_alone(gpu, move, stream, [])
        else:
            box = code_of(move.program, gpu).box
            box.source.address, box.target.address = move.user.address, move.packed.address
            runtime.memcpy3DAsync(<uintptr_t>&box, stream)
    return True
