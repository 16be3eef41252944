import numpy as np
import pytest

import convertor
from tests.support.gpu import contents, cuda_array, stall
from tests.support.places import get, needs_cuda, noise, put

BOXES = [
    ((50,), np.s_[:]),
    ((50,), np.s_[3:-6]),
    ((9, 21), np.s_[...]),
    ((9, 21), np.s_[2:7, 5:]),
    ((9, 21), np.s_[:, -2]),
    ((5, 6, 7), np.s_[:]),
    ((5, 6, 7), np.s_[1:4, 2:, 3:6]),
    ((5, 6, 7), np.s_[..., 4]),
    ((5, 6, 7), np.s_[3]),
]


def filled(values):
    array = cuda_array(values.shape[:-1], values.dtype, values.shape[-1])
    array.copy_from(values.reshape(*values.shape[:-2], -1))
    return array


@needs_cuda
@pytest.mark.parametrize("place", ["device", "managed", "pinned", "host"])
@pytest.mark.parametrize("step", [1, -2], ids=["contiguous", "strided"])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u2", 2), ("f4", 4)])
@pytest.mark.parametrize(("shape", "where"), BOXES, ids=str)
def test_boxes(shape, where, dtype, channels, step, place):
    wanted = noise((*shape, channels), dtype, 1)
    array, inside = filled(wanted), (*np.index_exp[where], slice(None))
    size = wanted[inside].size
    values = noise(abs(step) * size + 1, dtype, 2)
    linear, box = put(values, place), convertor.box(array, where)

    convertor.copy(box, linear[1:][::step])
    wanted[inside] = values[1:][::step].reshape(wanted[inside].shape)
    assert contents(array, wanted).tobytes() == wanted.tobytes()
    convertor.copy(linear[:-1][::step], box)
    values[:-1][::step] = wanted[inside].ravel()
    assert get(linear).tobytes() == values.tobytes()


@needs_cuda
def test_textures_surfaces_and_overlapping_boxes():
    from cupy.cuda import runtime, texture

    wanted = noise((8, 16, 1), "u2")
    array, other = filled(wanted), cuda_array((128,), "u2")
    resource = texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array)
    sampled = texture.TextureObject(resource, texture.TextureDescriptor())
    convertor.copy(convertor.box(sampled, np.s_[1:]), convertor.box(array, np.s_[:-1]))
    wanted[1:] = wanted[:-1].copy()
    convertor.copy(other, sampled)
    assert np.array_equal(contents(other, wanted.reshape(-1, 1)).ravel(), wanted.ravel())


@needs_cuda
def test_copies_are_queued_on_the_stream():
    import cupy

    array, source, target = (
        cuda_array((64, 64), "f4"),
        cupy.zeros((64, 128), "f4"),
        cupy.zeros((128, 64), "f4"),
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for value in 1, 2:  # the first round loads the kernels
            cupy.cuda.Device().synchronize()
            stall()
            source.fill(value)
            convertor.copy(array, source[:, ::2])
            convertor.copy(target[::2], array)
        assert not stream.done
        assert (target[::2] == 2).all() and not target[1::2].any()


@needs_cuda
def test_mistakes():
    array = cuda_array((4, 6), "u1")
    for where, error in (
        (np.s_[::2], ValueError),
        (4, IndexError),
        ((0, 0, 0), IndexError),
        ([1], TypeError),
    ):
        with pytest.raises(error):
            convertor.box(array, where)
    with pytest.raises(ValueError, match=r"24 bytes but src has 25.*shape \(4, 6\)"):
        convertor.copy(array, bytes(25))
    with pytest.raises(BufferError, match="read-only"):
        convertor.copy(bytes(24), array)
    convertor.copy(convertor.box(array, np.s_[2:2]), b"")


@needs_cuda
def test_elements_and_shapes_must_agree():
    array = cuda_array((4, 6), "f4", 2)
    for other in noise((4, 6, 2), "f4"), noise((4, 6), "c8"), noise(48, "f4"), noise(192):
        convertor.copy(array, other)
        assert contents(array, np.empty((4, 6, 2), "f4")).tobytes() == other.tobytes()
    for other, what in (
        (np.zeros((4, 6, 2), "i4"), "elements"),
        (np.zeros((4, 6), "f8"), "elements"),
        (cuda_array((4, 6), "u4", 2), "elements"),
        (np.zeros((6, 4, 2), "f4"), "shapes"),
        (cuda_array((6, 4), "f4", 2), "shapes"),
    ):
        for pair in (array, other), (other, array):
            with pytest.raises(ValueError, match=what):
                convertor.copy(*pair)


def test_only_a_cuda_array_has_boxes():
    with pytest.raises(TypeError, match=r"CUDAarray.*got ndarray"):
        convertor.box(np.zeros(3), 0)
