"""PyTorch and JAX arrays."""

import os

import numpy as np
import pytest

import convertor
from tests.support.places import get, needs_gpu

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.mark.torch
@DEVICES
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "complex64", "bool", "int8"])
def test_torch(device, dtype):
    torch = pytest.importorskip("torch")
    source = (torch.arange(60, device=device).reshape(3, 4, 5) % 7).to(getattr(torch, dtype))
    target, expected = torch.zeros_like(source), torch.zeros_like(source)
    view = source[1:, ::2].permute(2, 0, 1)

    packed = convertor.pack(view)
    assert get(packed).tobytes() == view.contiguous().view(torch.uint8).cpu().numpy().tobytes()
    convertor.unpack(packed, target[1:, ::2].permute(2, 0, 1))
    expected[1:, ::2] = source[1:, ::2]
    assert torch.equal(target, expected)

    out = torch.empty(view.shape, dtype=view.dtype, device=device)
    assert get(convertor.pack(view, out)).tobytes() == get(packed).tobytes()
    assert torch.equal(out, view)


@pytest.mark.torch
@DEVICES
def test_bfloat16_keeps_its_type_through_dlpack(device):
    torch = pytest.importorskip("torch")
    tensor = torch.ones(4, dtype=torch.bfloat16, device=device)
    convertor.unpack(tensor[:2] / 2, tensor[::2], "sum")
    assert tensor.tolist() == [1.5, 1, 1.5, 1]


@pytest.mark.torch
def test_torch_tensors_whose_memory_is_not_their_value():
    torch = pytest.importorskip("torch")
    conjugate = torch.ones(3, dtype=torch.complex64).conj()
    others = torch.ones(3, requires_grad=True), torch.eye(3).to_sparse()
    for tensor in conjugate, conjugate.imag, *others, torch.ones(3, device="meta"):
        with pytest.raises(BufferError):
            convertor.pack(tensor)


@pytest.mark.jax
@DEVICES
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_is_read_only(device, dtype):
    jax = pytest.importorskip("jax")
    array = (
        jax.device_put(jax.numpy.arange(24, dtype=dtype).reshape(4, 6), jax.devices(device)[0]) + 1
    )
    values = np.array(array)
    assert get(convertor.pack(array)).tobytes() == values.tobytes()
    assert get(convertor.pack([array, (3, 2), values.dtype])).tobytes() == values[0, 2:5].tobytes()
    with pytest.raises(BufferError, match="read-only"):
        convertor.unpack(np.zeros_like(values), array)
    with pytest.raises(BufferError, match="read-only"):
        convertor.pack(values, out=array)


@pytest.mark.jax
@needs_gpu
def test_a_jax_array_can_be_donated_after_a_move():
    jax = pytest.importorskip("jax")
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    array = step(jax.numpy.ones(1 << 20))
    address = array.unsafe_buffer_pointer()
    packed = convertor.pack(array)
    assert step(array).unsafe_buffer_pointer() == address
    assert (packed.view("f4") == 2).all()
