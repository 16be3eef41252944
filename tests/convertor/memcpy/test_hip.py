"""AMD's route: its kernels compile for gfx90a, and it needs nothing but CuPy."""

import os
import re
import shutil
import subprocess

import pytest

from convertor.memcpy.gpu import indices
from convertor.memcpy.gpu.arithmetic import ELEMENTS
from convertor.memcpy.gpu.batches import batch_source
from convertor.memcpy.gpu.dialects import dialect
from convertor.memcpy.gpu.launches import FEW_ORIGINS, copies_source
from convertor.memcpy.kernels import source as kernels
from convertor.memcpy.kernels.grids import IN_ORDER
from convertor.memcpy.kernels.tiles import IN_TILES
from tests.support.operations import computations
from tests.support.places import needs_gpu
from tests.support.processes import python

HIP = dialect("hip")
PLAIN, ANY = kernels.Shape.of([], False, 0), kernels.any_shape(False)


def sources():
    for word in IN_ORDER:
        yield kernels.tiled_source(HIP, IN_TILES[word])
        yield kernels.source(HIP, PLAIN, IN_ORDER[word])
    for shape in ANY, kernels.any_shape(True):
        yield kernels.source(HIP, shape, IN_ORDER[8])
    for shape in PLAIN, ANY:
        yield batch_source(HIP, shape, 16, 4000)
        yield copies_source(HIP, shape, 16, FEW_ORIGINS, None)
        yield kernels.paired_source(HIP, shape, kernels.Element(4, 4))
    yield kernels.paired_source(HIP, PLAIN, kernels.integer(8, 4, signed=True))
    yield indices.source(HIP, "unsigned int")
    for number, name in enumerate(ELEMENTS):
        found = computations(name)
        each = found[number % len(found)]
        if number % 3 or not each.operation:
            yield copies_source(HIP, PLAIN, each.size, FEW_ORIGINS, each)
        else:
            yield kernels.paired_source(HIP, PLAIN, each.paired())


def apart(number, source):
    """So that all can share a file, since the compiler spends its time on HIP's header."""
    undefined = "".join(f"#undef {name}\n" for name in re.findall(r"#define (\w+)", source))
    return (
        f"#define move move{number}\nnamespace n{number} {{\n{source}}}\n{undefined}#undef move\n"
    )


@pytest.mark.compiler
@pytest.mark.skipif(
    not (shutil.which("hipcc") or os.environ.get("TESTS_NEED_HIPCC")), reason="needs hipcc"
)
def test_kernels_compile_for_gfx90a(tmp_path):
    parts = [apart(*each) for each in enumerate(sources())]
    (tmp_path / "moves.hip").write_text("#include <hip/hip_runtime.h>\n" + "".join(parts))
    options = ["--offload-arch=gfx90a", "--cuda-device-only", "-O3", "-S", "-omoves.s"]
    for_amd = os.environ | {"HIP_PLATFORM": "amd"}  # or it prefers an nvcc that it finds
    subprocess.run(["hipcc", *options, "moves.hip"], cwd=tmp_path, env=for_amd, check=True)
    assert (tmp_path / "moves.s").read_text().count(".amdhsa_kernel move") == len(parts)


@needs_gpu
def test_it_needs_only_cupy_and_refuses_what_takes_cuda():
    program = """
import sys
sys.modules["cuda.bindings"] = None
import cupy, numpy, pytest, convertor
array = cupy.arange(12.0).reshape(4, 3)
convertor.unpack(numpy.ones(4), array[:, 1], op="sum")
print(array[:, 1], repr(convertor.Region(array)))
with pytest.raises(BufferError, match="only bytes in CUDA device memory"):
    convertor.export(array)
with pytest.raises(BufferError, match="needs a CUDA device"):
    convertor.Ring("i4", 16)
"""
    output = python(program, CONVERTOR_FORCE_HIP="1")
    assert "[ 2.  5.  8. 11.]" in output and "hip:0 memory" in output
