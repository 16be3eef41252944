"""Builds an extension from each .pyx file. All else is in pyproject.toml."""

import os
import sys
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

HOST, NODE, INCLUDE = "convertor/memcpy/host", "transports/node", "transports/include"
OPERATIONS = "convertor/memcpy/kernels/operations.h"
# For `make sanitize`.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
sanitized = bool(os.environ.get("CONVERTOR_SANITIZE"))


def extension(source: str) -> Extension:
    is_engine = source.startswith(HOST)
    headers = [h for folder in (NODE, INCLUDE, Path(source).parent) for h in glob(f"{folder}/*.h")]
    optimized = ["-O3" if is_engine else "-O2", "-g0"]
    return Extension(
        ".".join(Path(source).with_suffix("").parts),
        sources=[source, *sorted(glob(f"{HOST}/*.c") if is_engine else [])],
        depends=sorted([*glob(f"{HOST}/*.h"), OPERATIONS] if is_engine else headers),
        include_dirs=[HOST, NODE, INCLUDE, str(Path(source).parent), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[
            "-fvisibility=hidden",
            "-ffp-contract=off",  # a product is rounded before it is added, on every processor
            "-fno-trapping-math",  # so that loops with a choice between floats are vectorised
            "-fno-builtin-memset",  # gcc's own takes longer to clear a small object than libc's
            *(["-fno-plt"] if sys.platform == "linux" else []),
            *(["-O1", "-g1", "-fno-wrapv", *SANITIZERS] if sanitized else optimized),
        ],
        extra_link_args=SANITIZERS if sanitized else [],
    )


# `make sanitize` takes the rest from the plain build.
PLANS = [NODE, "transports/plans", "transports/patterns", "transports/frameworks"]
packages = ["convertor", *PLANS] if sanitized else ["convertor", "transports"]
sources = sorted(each for name in packages for each in glob(f"{name}/**/*.pyx", recursive=True))
sources.sort(key=lambda source: not source.startswith(HOST))  # it takes longest, so starts first
setup(
    ext_modules=cythonize(
        list(map(extension, sources)),
        build_dir=f"build/numpy-{numpy.__version__}",  # the C suits only that one's headers
        compiler_directives={
            "language_level": 3,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
