"""Builds an extension from each .pyx file. All else is in pyproject.toml."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path
from typing import Any

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HOST, NODE, INCLUDE = "convertor/memcpy/host", "transports/node", "transports/include"
OPERATIONS = "convertor/memcpy/kernels/operations.h"
SHARED = "convertor._cython"  # has Cython's own functions once, for all the other extensions
CORES = len(os.sched_getaffinity(0))

# For `make sanitize`.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
sanitized = bool(os.environ.get("CONVERTOR_SANITIZE"))
LINKING = SANITIZERS if sanitized else []

# Cython's C mostly calls Python's API, where gcc's slowest passes find nothing to gain. This subset
# of -O2 gives code that is as fast, and compiles in a quarter less time.
GCC_FOR_CYTHON = [
    "-O1",
    "-falign-functions",
    "-falign-jumps",
    "-falign-loops",
    "-fexpensive-optimizations",
    "-finline-small-functions",
    "-fipa-ra",
    "-foptimize-sibling-calls",
    "-fpeephole2",
    "-freorder-blocks-algorithm=stc",
    "-freorder-blocks-and-partition",
    "-fstrict-aliasing",
    "-fno-tree-pta",
]


class BuildExtensions(build_ext):
    """Compiles each file with its own optimization, and one extension's files side by side."""

    def build_extensions(self) -> None:
        compile_files = self.compiler.compile
        probe = [*self.compiler.compiler_so, *GCC_FOR_CYTHON, "-Werror", "-E", "-xc", os.devnull]
        is_gcc = subprocess.run(probe, capture_output=True).returncode == 0

        def optimization(source: str) -> list[str]:
            is_engine = HOST in source
            if sanitized:
                return ["-O1" if is_engine else "-O0", "-g1", "-fno-wrapv", *SANITIZERS]
            return ["-g0", *(["-O3"] if is_engine else GCC_FOR_CYTHON if is_gcc else ["-O2"])]

        def compile_each(
            sources: list[str], extra_postargs: list[str], **options: Any
        ) -> list[str]:
            jobs = [
                pool.submit(
                    compile_files, [c], extra_postargs=extra_postargs + optimization(c), **options
                )
                for c in sources
            ]
            return [path for job in jobs for path in job.result()]

        self.compiler.compile, self.parallel = compile_each, CORES
        with ThreadPoolExecutor(CORES) as pool:
            super().build_extensions()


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
            ("CYTHON_UNPACK_METHODS", "0"),  # code at each call, which vectorcall makes needless
        ],
        extra_compile_args=[
            "-fvisibility=hidden",
            "-ffp-contract=off",  # a product is rounded before it is added, on every processor
            "-fno-trapping-math",  # so that loops with a choice between floats are vectorised
            "-fno-builtin-memset",  # gcc's own takes longer to clear a small object than libc's
            *(["-fno-plt"] if sys.platform == "linux" else []),
        ],
        extra_link_args=LINKING,
    )


def extensions() -> list[Extension]:
    # `make sanitize` takes the rest from the plain build.
    plans = [NODE, "transports/plans", "transports/patterns", "transports/frameworks"]
    packages = ["convertor", *plans] if sanitized else ["convertor", "transports"]
    sources = sorted(each for name in packages for each in glob(f"{name}/**/*.pyx", recursive=True))
    sources.sort(key=lambda source: not source.startswith(HOST))  # it takes longest, so goes first
    return cythonize(
        [*map(extension, sources), Extension(SHARED, [], extra_link_args=LINKING)],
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
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildExtensions})
