"""Builds the one extension. All else is in pyproject.toml."""

import os
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

HOST = "convertor/memcpy/host"
# For `make sanitize`.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
sanitized = bool(os.environ.get("CONVERTOR_SANITIZE"))

engine = Extension(
    "convertor.memcpy.host._engine",
    sources=[f"{HOST}/_engine.pyx", *sorted(glob(f"{HOST}/*.c"))],
    depends=sorted(glob(f"{HOST}/*.h")),
    include_dirs=[HOST, numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=[
        "-fvisibility=hidden",
        *(["-O1", "-g1", "-fno-wrapv", *SANITIZERS] if sanitized else ["-O3", "-g0"]),
    ],
    extra_link_args=SANITIZERS if sanitized else [],
)

setup(ext_modules=cythonize([engine], build_dir="build"))
