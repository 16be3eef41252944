"""The kernels compile, which NVRTC can show without a GPU."""

import importlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datatypes as dt
from convertor.memcpy.cuda import sorting
from convertor.memcpy.gpu import indices
from convertor.memcpy.gpu.arithmetic import ELEMENTS
from convertor.memcpy.gpu.batches import batch_source
from convertor.memcpy.gpu.dialects import dialect
from convertor.memcpy.gpu.launches import FEW_ORIGINS, MOST_ORIGINS, copies_source
from convertor.memcpy.kernels.grids import FOR_SMALL, IN_ORDER
from convertor.memcpy.kernels.source import (
    PAIRED,
    Element,
    Shape,
    any_shape,
    integer,
    paired_source,
    source,
    tiled_source,
)
from convertor.memcpy.kernels.steps import Steps, repeat_step
from convertor.memcpy.kernels.tiles import IN_TILES
from tests.convertor.memcpy.test_matrix import LARGE
from tests.support.operations import computations
from tests.support.typemap import CASES, build

DIALECT = dialect("cuda")


def shapes():
    datatypes = [build(case["type"]) for case in CASES] + [make() for make, _ in LARGE.values()]
    for wide in False, True:
        for datatype in datatypes:
            steps = Steps(datatype._placed.layout, wide)
            yield Shape.of(steps.chain, wide, steps.tree)


@pytest.fixture(scope="module")
def nvrtc():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError as error:
        pytest.skip(f"NVRTC is not installed: {error}")
    return nvrtc


def compiles(nvrtc, code):
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"move.cu", 0, [], [])
    (result,) = nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_90"])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert not log.rstrip(b"\0").decode()
    return result == nvrtc.nvrtcResult.NVRTC_SUCCESS


@pytest.mark.compiler
@pytest.mark.parametrize("word", IN_ORDER)
def test_kernels_compile(nvrtc, word):
    assert compiles(nvrtc, tiled_source(DIALECT, IN_TILES[word]))
    assert compiles(nvrtc, source(DIALECT, any_shape(False), FOR_SMALL[word]))
    for shape in set(shapes()):
        assert compiles(nvrtc, source(DIALECT, shape, IN_ORDER[word])), shape


@pytest.mark.compiler
@pytest.mark.parametrize("shape", [any_shape(False), any_shape(True), Shape.of([], False, 0)])
def test_paired_kernels_compile(nvrtc, shape):
    for word in PAIRED:
        assert compiles(nvrtc, paired_source(DIALECT, shape, Element(word, word)))
    for element in integer(8, 4, signed=True), integer(2, 2, signed=False):
        assert compiles(nvrtc, paired_source(DIALECT, shape, element))


@pytest.mark.compiler
@pytest.mark.parametrize("shape", [any_shape(False), any_shape(True), Shape.of([], False, 0)])
def test_batch_kernels_compile(nvrtc, shape):
    for word, room in (1, 4000), (8, 32000), (16, 4000):
        assert compiles(nvrtc, batch_source(DIALECT, shape, word, room))
    for element in "float32", "uint64":
        each = next(each for each in computations(element) if each.is_atomic)
        assert compiles(nvrtc, batch_source(DIALECT, shape, each.size, 4000, each))
    for element in "uint8", "complex128":
        each = next(each for each in computations(element) if each.operation and not each.is_atomic)
        assert compiles(nvrtc, batch_source(DIALECT, shape, each.size, 4000, each))


@pytest.mark.compiler
@pytest.mark.parametrize("shape", [any_shape(False), any_shape(True), Shape.of([], False, 0)])
def test_the_kernels_of_a_step_compile(nvrtc, shape):
    for word, origins in (1, FEW_ORIGINS), (8, MOST_ORIGINS), (16, FEW_ORIGINS):
        assert compiles(nvrtc, copies_source(DIALECT, shape, word, origins, None))


@pytest.mark.compiler
@pytest.mark.parametrize("element", ELEMENTS)
def test_computing_kernels_compile(nvrtc, element):
    found, plain = computations(element), Shape.of([], False, 0)
    for each in found if element in ("uint8", "float32") else {*found[:2], found[-1]}:
        assert compiles(nvrtc, copies_source(DIALECT, plain, each.size, FEW_ORIGINS, each))
        if each.operation:
            assert compiles(nvrtc, paired_source(DIALECT, plain, each.paired()))


@given(st.sampled_from([32, 64]), st.data())
def test_division_by_multiplication_is_exact(bits, data):
    top = 2 ** (bits - 1) - 1
    size = data.draw(st.integers(1, top))
    step = repeat_step(0, size, bits)
    assert step.magic < 2**bits
    multiple = top // size * size
    for position in 0, size - 1, size, multiple - 1, multiple, top, data.draw(st.integers(0, top)):
        assert (2 * position * step.magic) >> bits >> step.shift == position // size


def test_the_backend_imports_without_a_gpu(nvrtc):
    pytest.importorskip("cupy")
    assert importlib.import_module("convertor.memcpy.cuda.device").Cuda.api == "cuda"


def test_tables_follow_the_description():
    datatype = dt.vector(10**6, 1, 3, dt.indexed(np.arange(1, 100), 200 * np.arange(99), dt.INT))
    assert len(Steps(datatype._placed.layout, wide=True).tables) < 10_000


@pytest.mark.compiler
@pytest.mark.parametrize("stage", ["COUNT", "SUM", "PLACE"])
@pytest.mark.parametrize("key", ["signed char", "unsigned long long", "float"])
def test_the_counting_sort_compiles(nvrtc, stage, key):
    assert compiles(nvrtc, sorting.source(DIALECT, stage, key))


@pytest.mark.compiler
@pytest.mark.parametrize("index", ["signed char", "unsigned long long"])
def test_the_check_of_indices_compiles(nvrtc, index):
    assert compiles(nvrtc, indices.source(DIALECT, index))
