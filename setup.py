"""Builds the one extension. All else is in pyproject.toml."""

from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

HOST = "convertor/memcpy/host"

engine = Extension(
    "convertor.memcpy.host._engine",
    sources=[f"{HOST}/_engine.pyx", *sorted(glob(f"{HOST}/*.c"))],
    depends=sorted(glob(f"{HOST}/*.h")),
    include_dirs=[HOST, numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=["-O3", "-g0", "-fvisibility=hidden"],
)

setup(ext_modules=cythonize([engine], build_dir="build"))
