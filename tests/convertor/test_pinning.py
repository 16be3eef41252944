"""Without a GPU the registrations go to a ledger that is as strict as CUDA."""

import array
import ctypes
import gc
import mmap
import os
import subprocess
import sys
import weakref
from multiprocessing import shared_memory

import numpy as np
import pytest

import convertor
from convertor import pinning
from convertor.memcpy import gpus
from tests.support.places import NO_CUDA, needs_cuda, noise, put

N = 1 << 18


class Ledger:
    def __init__(self):
        self.spans = {}

    def lock(self, begin, end, readonly):
        assert not any(low < end and begin < high for low, high in self.spans.items())
        self.spans[begin] = end
        return True

    def unlock(self, begin):
        del self.spans[begin]


@pytest.fixture
def is_locked(monkeypatch):
    """Whether one registration holds so many bytes at an address."""
    if NO_CUDA:
        ledger = Ledger()
        monkeypatch.setattr(gpus, "is_present", lambda api: True)
        monkeypatch.setattr(gpus, "current_cuda", lambda: ledger)
        yield lambda at, n: any(a <= at and at + n <= b for a, b in ledger.spans.items())
    else:
        from convertor.memcpy.cuda.pages import is_mapped

        yield lambda at, n: is_mapped(at, at + n)
    assert not pinning._claims and not pinning._locked


def span(owner):
    whole = np.frombuffer(owner, "u1")
    return whole.ctypes.data, whole.nbytes


OWNERS = {
    "numpy": lambda: np.zeros(N, "u1"),
    "mmap": lambda: mmap.mmap(-1, N),
    "bytearray": lambda: bytearray(N),
    "bytes": lambda: os.urandom(N),
    "array": lambda: array.array("B", bytes(N)),
    "ctypes": lambda: (ctypes.c_ubyte * N)(),
}
VIEWS = {
    "itself": lambda owner: owner,
    "view": lambda owner: np.frombuffer(owner, "u1")[100:200][::-3],
    "over": lambda owner: np.ndarray(5, "u1", owner, 50),
    "from_buffer": lambda owner: (
        owner if type(owner) is bytes else (ctypes.c_char * 9).from_buffer(owner, 5)
    ),
    "memoryview": lambda owner: memoryview(owner)[7:90:2],
    "as_strided": lambda owner: np.lib.stride_tricks.as_strided(
        np.frombuffer(owner, "u1")[9:], (3,), (5,)
    ),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", OWNERS)
def test_the_whole_owner_is_pinned_for_the_block(is_locked, kind, view):
    owner = OWNERS[kind]()
    part = VIEWS[view](owner)
    with convertor.pin(part) as given:
        assert given is part and is_locked(*span(owner))
    assert not is_locked(span(owner)[0], 1)


def test_pins_of_one_owner_share_a_registration(is_locked):
    owner = np.zeros(N)
    pins = [convertor.pin(each) for each in (owner[:10], owner[5:], owner, owner)]
    assert len(pinning._locked) == 1
    for pin in pins:
        assert pin.locked and is_locked(*span(owner))
        pin.release(), pin.release()
        assert not pin.locked
    assert not is_locked(owner.ctypes.data, 1)


def test_foreign_buffers_that_overlap(is_locked):
    host = np.zeros(3 * N, "u1")
    at = host.ctypes.data
    first, second = (
        convertor.pin((ctypes.c_ubyte * (2 * N)).from_address(at + i * N)) for i in (0, 1)
    )
    assert is_locked(at, 3 * N)
    first.release()
    assert is_locked(at + N, 2 * N) and not is_locked(at, 1)
    second.release()


def test_a_pin_ends_before_its_array_is_freed(is_locked):
    for _ in range(5):  # the allocator gives the same address again
        owner = np.zeros(N)
        where, alive = span(owner), weakref.ref(owner)
        assert not is_locked(where[0], 1)
        convertor.pin(owner[::2])
        gc.collect()
        assert is_locked(*where)
        del owner
        assert not alive() and not is_locked(where[0], 1)


@pytest.mark.parametrize("kind", ["mmap", "bytearray", "array"])
def test_a_dropped_pin_keeps_no_other_owner_alive(is_locked, kind):
    owner = OWNERS[kind]()
    references, pin = sys.getrefcount(owner), convertor.pin(owner)
    assert is_locked(*span(owner))
    del pin
    assert sys.getrefcount(owner) == references and not is_locked(span(owner)[0], 1)


def test_pinned_memory_cannot_be_closed_or_resized(is_locked):
    mapping, growing, owner = mmap.mmap(-1, N), bytearray(N), np.zeros(N)
    with convertor.pin(np.ndarray(N, "u1", mapping)), convertor.pin(growing), convertor.pin(owner):
        for change in mapping.close, growing.clear, lambda: owner.resize(2 * N, refcheck=False):
            with pytest.raises((BufferError, ValueError)):
                change()
    mapping.close(), growing.clear(), owner.resize(2 * N, refcheck=False)


def test_shared_memory_and_a_read_only_file(is_locked, tmp_path):
    block = shared_memory.SharedMemory(create=True, size=N)
    with convertor.pin(block.buf):
        assert is_locked(*span(block.buf))
    block.close(), block.unlink()
    noise(N).tofile(tmp_path / "values")
    with convertor.pin(np.memmap(tmp_path / "values", mode="r")) as values:
        assert is_locked(*span(values))


@pytest.mark.torch
def test_a_tensors_whole_storage(is_locked):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(N, dtype=torch.bfloat16)
    with convertor.pin(tensor[10:20]):
        assert is_locked(tensor.data_ptr(), 2 * N)
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.resize_(4 * N)


def test_empty_arrays_and_mistakes(is_locked):
    with convertor.pin(np.zeros(0)), convertor.pin(b""):
        assert not pinning._locked
    for wrong in [1, 2], np.zeros(1, object):
        with pytest.raises(TypeError, match="array"):
            convertor.pin(wrong)


def test_it_is_harmless_without_a_gpu():
    program = "import numpy, convertor; print(convertor.pin(numpy.ones(9)).locked)"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"False\n"


@needs_cuda
def test_pinned_memory_skips_staging_and_reused_addresses_get_right_bytes(monkeypatch):
    monkeypatch.setenv("CONVERTOR_MEMCPY", "cuda")
    for seed in range(4):
        values, host = noise((N, 2), "u8", seed), np.zeros((N, 2), "u8")
        device = put(values, "device")
        with pytest.raises(ValueError, match="cannot reach"):
            convertor.copy(host[:, 0], device[:, 1])
        convertor.pin(host[3])
        convertor.pack(device, host)
        convertor.copy(host[:, 0], device[:, 1])
        convertor.copy(device[:, 0], host[:, 0])
        assert np.array_equal(host, values[:, [1, 1]]) and np.array_equal(device.get(), host)
        del host


@needs_cuda
@pytest.mark.parametrize("shift", [0, 1, 8, 16, 120])
@pytest.mark.parametrize("view", [np.transpose, lambda a: a[:, 2:]], ids=["transpose", "rows"])
def test_megabytes_at_any_alignment(view, shift):
    values = noise((1100, 1002), "u8")
    device, host = put(values, "device"), np.zeros(values.nbytes + 256, "u1")
    with convertor.pin(host):
        packed = convertor.pack(view(device), host[-host.ctypes.data % 128 + shift :])
        assert packed.tobytes() == view(values).tobytes() and host.sum() == packed.sum()
        view(device).fill(0)
        convertor.unpack(packed, view(device))
    assert np.array_equal(device.get(), values)


@needs_cuda
def test_memory_that_others_have_pinned(is_locked):
    import cupy

    theirs, half = put(np.zeros(N), "pinned"), np.zeros(N)
    with convertor.pin(theirs):
        pass
    assert is_locked(*span(theirs))
    cupy.cuda.runtime.hostRegister(half.ctypes.data, half.nbytes // 2, 0)
    with pytest.raises(BufferError, match="other code has registered a part"):
        convertor.pin(half)
    cupy.cuda.runtime.hostUnregister(half.ctypes.data)
    with convertor.pin(half), pytest.raises(ValueError, match="only host memory"):
        convertor.pin(cupy.zeros(1))


@needs_cuda
def test_a_release_waits_for_moves_in_flight():
    from tests.support.gpu import stall

    device, host = put(np.ones((N, 2)), "device"), np.zeros(N)
    with convertor.pin(host):
        stall()
        completion = convertor.Convertor(device[:, 0]).ipack(host)
    assert completion.test() and host.all()
