"""Builds an extension from each .pyx file. All else is in pyproject.toml."""

import gc
import os
import sys
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

HOST, NODE, INCLUDE = "convertor/memcpy/host", "transports/node", "transports/include"
OPERATIONS = "convertor/memcpy/kernels/operations.h"
SHARED = "convertor._cython"  # has Cython's own functions once, for all the other extensions
CORES = len(os.sched_getaffinity(0))

# For `make sanitize`.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
sanitized = bool(os.environ.get("CONVERTOR_SANITIZE"))


def optimization(is_engine: bool) -> list[str]:
    if sanitized:
        return ["-O1" if is_engine else "-O0", "-g1", "-fno-wrapv", *SANITIZERS]
    # With -O1 the build takes a sixth less, but a small message a twentieth more.
    return ["-O3" if is_engine else "-O2", "-g0"]


def extension(source: str) -> Extension:
    is_engine = source.startswith(HOST)
    headers = [h for folder in (NODE, INCLUDE, Path(source).parent) for h in glob(f"{folder}/*.h")]
    return Extension(
        ".".join(Path(source).with_suffix("").parts),
        sources=[source, *sorted(glob(f"{HOST}/*.c") if is_engine else [])],
        depends=sorted([*glob(f"{HOST}/*.h"), OPERATIONS] if is_engine else headers),
        include_dirs=[HOST, NODE, INCLUDE, str(Path(source).parent), numpy.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("CYTHON_SMALL_CODE", '__attribute__((optimize("O0")))'),  # which runs only on import
        ],
        extra_compile_args=[
            "-fvisibility=hidden",
            "-ffp-contract=off",  # a product is rounded before it is added, on every processor
            "-fno-trapping-math",  # so that loops with a choice between floats are vectorised
            "-fno-builtin-memset",  # gcc's own takes longer to clear a small object than libc's
            *(["-fno-plt"] if sys.platform == "linux" else []),
            *optimization(is_engine),
        ],
        extra_link_args=SANITIZERS if sanitized else [],
    )


def extensions() -> list[Extension]:
    # `make sanitize` takes the rest from the plain build.
    plans = [NODE, "transports/plans", "transports/patterns", "transports/frameworks"]
    packages = ["convertor", *plans] if sanitized else ["convertor", "transports"]
    sources = sorted(each for name in packages for each in glob(f"{name}/**/*.pyx", recursive=True))
    sources.sort(key=lambda source: not source.startswith(HOST))  # it takes longest, so goes first
    return cythonize(
        [*map(extension, sources), Extension(SHARED, [], extra_compile_args=["-O2", "-g0"])],
        build_dir=f"build/numpy-{numpy.__version__}",  # the C suits only that one's headers
        nthreads=CORES,
        shared_utility_qualified_name=SHARED,
        compiler_directives={
            "language_level": 3,
            "auto_pickle": False,
            "freethreading_compatible": True,
            "emit_code_comments": False,
        },
    )


gc.set_threshold(1_000_000)  # or Cython spends a fifth of its time there

if __name__ == "__main__":  # Cython's workers import this file
    setup(ext_modules=extensions(), options={"build_ext": {"parallel": CORES}})
