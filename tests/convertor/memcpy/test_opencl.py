"""What is OpenCL's own: buffers, queues and events. The matrix has the layouts."""

import gc
import threading
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from tests.support.places import QUEUE, get, needs_gpu, needs_opencl, noise, put

pytestmark = [needs_opencl, pytest.mark.mpi]


@pytest.fixture
def cl():
    import pyopencl.tools

    return pyopencl


def raw(cl, values, flags=0):
    flags = flags or cl.mem_flags.READ_WRITE
    return cl.Buffer(QUEUE.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)


def read(cl, buffer, dtype="u1"):
    values = np.empty(buffer.size, "u1")
    cl.enqueue_copy(QUEUE, values, buffer)
    return values.view(dtype).tolist()


@contextmanager
def held_up(cl, queue):
    """Nothing that is queued within this starts before it ends."""
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    try:
        yield
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)


def test_a_kernel_that_fails_to_compile(cl, monkeypatch):
    from convertor.memcpy.opencl.context import Context

    queue = cl.CommandQueue(cl.Context([QUEUE.device]))
    view = cl.array.to_device(queue, np.arange(6, dtype="u1"))[::2]
    with monkeypatch.context() as patch, pytest.raises(cl.RuntimeError, match="broken"):
        patch.setattr(Context, "dialect", "#error broken\n")
        convertor.pack(view)
    assert convertor.pack(view).get().tolist() == [0, 2, 4]


def test_raw_buffers(cl):
    buffer, out = raw(cl, np.arange(8, dtype="i4")), raw(cl, np.zeros(3, "i4"))
    packed = convertor.pack([buffer, 1, dt.vector(3, 1, 3, "i4")], out)
    assert read(cl, out, "i4") == get(packed).view("i4").tolist() == [0, 3, 6]
    convertor.unpack(out, convertor.Region(buffer, dt.vector(3, 1, -1, "i4"), offset=28))
    assert read(cl, buffer, "i4") == [0, 1, 2, 3, 4, 6, 3, 0]
    assert get(convertor.pack(out)).tolist() == read(cl, out)
    with pytest.raises(IndexError, match="32 bytes"):
        convertor.pack([buffer, 9, dt.INT])


def test_a_sub_buffer_overlaps_its_parent(cl):
    original = noise((512, 512), "u4")
    array = put(original, "opencl")
    convertor.pack(array.T[:256], array.data.get_sub_region(2**19, 2**19))
    assert np.array_equal(get(array)[256:], original.T[:256])


def test_pooled_released_and_unaligned_memory(cl):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(QUEUE))
    pooled = cl.array.to_device(QUEUE, np.arange(6.0), allocator=pool)
    assert get(convertor.pack(pooled[::2])).view("f8").tolist() == [0, 2, 4]

    buffer = raw(cl, np.arange(4, dtype="u1"))
    region = convertor.Region(buffer)
    buffer.release()
    assert get(convertor.pack(region)).tolist() == [0, 1, 2, 3]

    host = noise(64 * 1024 + 3)[3:]
    shared = cl.Buffer(QUEUE.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    packed = convertor.pack([shared, 1, dt.hvector(1024, 32, 64, dt.BYTE)])
    assert get(packed).tobytes() == host.reshape(-1, 64)[:, :32].tobytes()


@pytest.mark.parametrize("kind", ["own", "other", "out-of-order"])
def test_a_move_is_asynchronous_and_in_order_with_the_arrays_queue(cl, kind):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queue = cl.CommandQueue(QUEUE.context)
    stream = {
        "own": None,
        "other": cl.CommandQueue(QUEUE.context),
        "out-of-order": cl.CommandQueue(QUEUE.context, properties=unordered),
    }[kind]
    array, out = (cl.array.zeros(queue, shape, "i4") for shape in [(500, 8), 500])
    convertor.pack(array[:, 0], out, stream)  # which compiles
    queue.finish()

    def fill(value):  # as a kernel of the user's would, unknown to the array's events
        cl.enqueue_fill_buffer(queue, array.data, np.int32(value), 0, array.nbytes)

    with held_up(cl, queue):
        fill(1)
        completion = convertor.Convertor(array[:, 0]).ipack(out, stream)
        fill(2)
        assert not completion.test()
    assert (out.get() == 1).all() and completion.test()


@pytest.mark.parametrize("representation", ["native", "external32"])
def test_every_step_of_a_move_in_place_is_on_the_arrays_queue(cl, representation):
    queue = cl.CommandQueue(QUEUE.context)
    array = cl.array.zeros(queue, 4, "u1")
    cursor = convertor.Convertor(array[::-1], representation=representation)
    cursor.clone().unpack(array.data)
    with held_up(cl, queue):
        cl.enqueue_fill_buffer(queue, array.data, np.uint32(0x04030201), 0, 4)
        cursor.unpack(array.data)
    assert array.get().tolist() == [4, 3, 2, 1]


def test_a_move_waits_for_the_arrays_events(cl):
    array, queue = put(np.zeros((9, 2)), "opencl"), cl.CommandQueue(QUEUE.context)
    convertor.pack(array[:, 0]).finish()
    with held_up(cl, queue):
        array.add_event(cl.enqueue_fill_buffer(queue, array.data, np.float64(5), 0, array.nbytes))
        packed = convertor.pack(array[:, 0])
    assert (packed.get().view("f8") == 5).all()


def test_a_pool_cannot_reuse_a_block_under_a_move(cl):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(QUEUE))
    queue = cl.CommandQueue(QUEUE.context)
    array = cl.array.to_device(queue, np.arange(6.0), allocator=pool)
    convertor.pack(array[::2]).finish()
    with held_up(cl, queue):
        packed = convertor.pack(array[::2])
        del array
        gc.collect()
        assert pool.active_blocks == 1
    assert packed.get().view("f8").tolist() == [0, 2, 4]


def test_two_contexts_are_staged(cl):
    original, elsewhere = noise((1500, 700), "u2"), cl.CommandQueue(cl.Context([QUEUE.device]))
    array, packed = put(original, "opencl"), cl.array.zeros(elsewhere, original.size, "u2")
    convertor.pack(array.T, packed)
    assert packed.get().tobytes() == original.T.tobytes()
    convertor.unpack(packed, array[::-1])
    assert get(array)[::-1].tobytes() == original.T.tobytes()
    with pytest.raises(ValueError, match="another context"):
        convertor.pack(array.T, stream=elsewhere)
    with pytest.raises(ValueError, match="one memory"):
        convertor.concat(array, packed)


@needs_gpu
@pytest.mark.parametrize("places", [("opencl", "device"), ("device", "opencl")])
def test_cuda_and_opencl_are_staged(places):
    original = noise((1500, 700), "u2")
    array, packed = put(original, places[0]), put(np.zeros(original.size, "u2"), places[1])
    convertor.pack(array.T, packed)
    assert get(packed).tobytes() == original.T.tobytes()
    convertor.unpack(packed, array[::-1])
    assert get(array)[::-1].tobytes() == original.T.tobytes()


def test_a_cuda_aware_mpi_is_never_given_a_buffer(cl):
    comm, target = transports.wrap(MPI.COMM_SELF, gpu_aware=True), raw(cl, np.zeros(3))
    comm.Sendrecv(put(np.arange(3.0), "opencl"), 0, recvbuf=[target, MPI.DOUBLE])
    assert read(cl, target, "f8") == [0, 1, 2]


def test_a_send_of_more_than_one_relay():
    original = noise((2200, 2001), "u8")
    source, target = put(original, "opencl"), put(np.zeros_like(original), "opencl")
    transports.wrap(MPI.COMM_SELF).Sendrecv(source[:, :1000], 0, recvbuf=target[:, 1::2])
    assert np.array_equal(get(target)[:, 1::2], original[:, :1000])


def test_mistakes(cl):
    array = put(np.zeros(4), "opencl")
    with pytest.raises(TypeError, match="CommandQueue"):
        convertor.pack(array, stream=0)
    with pytest.raises(BufferError, match="read-only"):
        convertor.unpack(array, raw(cl, np.ones(4), cl.mem_flags.READ_ONLY))
    with pytest.raises(IndexError, match="outside its buffer of 32"):
        convertor.pack(cl.array.Array(QUEUE, 5, "f8", data=array.data))
    with pytest.raises(ValueError, match="'cuda': it does not serve opencl memory"):
        convertor.Convertor(array, "cuda").pack(array.copy())


def test_explain():
    array = put(np.zeros((4, 4)), "opencl")
    assert "opencl\ncopies   one kernel launch, in words of 8" in convertor.explain(array[:, 0])
    assert "each of 2 parts" in convertor.explain(convertor.concat(array[0], array[2:, 1]))


def fetched(message):
    return convertor.pack(message, bytearray(convertor.concat(message).size)).view(float)


def test_a_copy_within_host_memory_at_any_alignment(cl):
    pool = np.arange(8192.0)
    skip = next(i for i in range(64) if (pool[i:].ctypes.data | 16) % 48 == 0)
    buffer = cl.Buffer(QUEUE.context, cl.mem_flags.USE_HOST_PTR, hostbuf=pool[skip:])
    for at in 0, 8, 16:  # with one of them, all addresses and strides are multiples of 24
        source = cl.array.Array(QUEUE, (20, 3), float, strides=(48, 8), data=buffer, offset=at)
        target = cl.array.Array(
            QUEUE, (20, 3), float, strides=(72, 8), data=buffer, offset=at + 2400
        )
        convertor.copy(target, source)
        assert np.array_equal(fetched(target), fetched(source))


def test_the_host_array_of_a_buffer_is_refused_beside_it(cl):
    host, apart = np.arange(2048.0).reshape(2, -1)
    buffer = cl.Buffer(QUEUE.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    array = cl.array.Array(QUEUE, host.shape, float, data=buffer)
    for call in convertor.copy, convertor.pack, convertor.unpack:
        for sides in (array, host), (host, array):
            with pytest.raises(ValueError, match="USE_HOST_PTR"):
                call(*sides)
    assert np.array_equal(host, np.arange(1024.0))
    convertor.copy(apart[::-1], array)
    assert np.array_equal(apart[::-1], host)


def test_a_failed_move_fails_no_other(cl):
    queue = cl.CommandQueue(cl.Context([QUEUE.device]))
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    u = cl.array.to_device(queue, np.arange(64.0), allocator=pool)
    u.add_event(producer := cl.UserEvent(queue.context))
    started = convertor.Convertor(u[::2]).ipack(cl.array.empty(queue, 32, float))
    producer.set_status(-1)
    assert fetched(put(np.arange(4.0), "opencl")[::2]).tolist() == [0, 2]
    with pytest.raises(cl.Error):
        started.wait()


@pytest.mark.parametrize("flag", ["HOST_NO_ACCESS", "HOST_READ_ONLY", "HOST_WRITE_ONLY"])
def test_a_buffer_that_the_host_may_not_touch(cl, flag):
    buffer = cl.Buffer(QUEUE.context, getattr(cl.mem_flags, flag), 64)
    u, got = cl.array.Array(QUEUE, 8, float, data=buffer), np.zeros(8)
    for view in u[::2], u:
        convertor.unpack(values := np.arange(1.0, 1 + view.size), view)
        assert np.array_equal(fetched(view), values)
    convertor.pack(np.arange(8.0)[::-1], u)
    convertor.unpack(u, got[::-1])
    assert got.tolist() == list(range(8))


def test_no_kernel_reads_a_write_only_buffer(cl):
    u = cl.array.Array(QUEUE, 8, float, data=raw(cl, np.zeros(8), cl.mem_flags.WRITE_ONLY))
    target = put(np.ones(16), "opencl")
    convertor.unpack(np.ones(4), u[::2])
    assert fetched(u).tolist() == [1, 0] * 4
    for call in (
        lambda: convertor.pack(u[::2]),
        lambda: convertor.copy(target[:8:2], u[::2]),
        lambda: convertor.unpack(u, convertor.concat(target[:4], target[8::2])),
    ):
        with pytest.raises(BufferError, match="WRITE_ONLY"):
            call()
    assert get(target).all()


def test_a_copy_in_stages_reads_a_raw_buffer_after_the_work_on_its_targets_queue(cl):
    buffer, u = raw(cl, np.zeros(8)), put(np.zeros(16), "opencl")
    source = convertor.concat([buffer, (4, 4), float], [buffer, 4, float])
    convertor.copy(u[::2], source)
    gate = cl.UserEvent(QUEUE.context)
    cl.enqueue_fill_buffer(QUEUE, buffer, np.float64(7), 0, 64, wait_for=[gate])
    threading.Timer(0.1, gate.set_status, [0]).start()
    convertor.copy(u[::2], source)
    assert get(u).tolist() == [7, 0] * 8


def test_a_context_lasts_as_long_as_its_queue_and_no_longer(cl):
    queue = cl.CommandQueue(cl.Context([QUEUE.device]))
    u = cl.array.to_device(queue, np.arange(64.0))
    device = weakref.ref(convertor.Region(u)._first.device)
    convertor.copy(u[2::2], u[:-2:2])
    convertor.copy(u[1::2], u[::2])
    assert fetched(convertor.take(u, [9, 2, 4])).tolist() == [6, 0, 2]
    del u
    gc.collect()
    assert device() is not None
    queue.finish()
    del queue
    fetched(put(np.ones(4), "opencl"))  # a later move lets go of the finished ones
    gc.collect()
    assert device() is None


def test_a_comparison_is_not_taken_for_indices():
    u = put(np.arange(6.0), "opencl")
    with pytest.raises(TypeError, match="a mask or indices"):
        convertor.take(u, u > 2)
    assert fetched(convertor.take(u, (u > 2).view(bool))).tolist() == [3, 4, 5]
    assert fetched(convertor.take(u, (u > 2).astype("i4"))).tolist() == [0, 0, 0, 1, 1, 1]
