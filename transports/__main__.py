"""Runs an unedited mpi4py program with its communicators, windows and files wrapped.

usage: python -m transports (program.py | -m module | -c command) [argument ...]
       python -m transports check [--gpu-aware]   # try every route between the ranks
"""

import os
import sys
from contextlib import suppress
from importlib import import_module

from mpi4py import run

from convertor import devices

from .starting import when_loaded


def main() -> None:
    if not hasattr(sys.modules[__package__], "wrap"):  # it was left empty, for the next import
        del sys.modules[__package__]
    match sys.argv[1:]:
        case ["check"] | ["check", "--gpu-aware"]:
            sys.argv[1:2] = "-m", f"{__package__}.check"
            rank = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or os.environ.get("SLURM_LOCALID")
            with suppress(BufferError, ValueError):  # `check` reports both
                devices.choose(int(rank or 0))
        case [] | ["-h" | "--help" | "check", *_]:
            print(__doc__)
            sys.exit(0 if {"-h", "--help"} & set(sys.argv) else 2)
        case _:
            when_loaded(lambda: import_module(".substitutes", __package__).wrap_everything())
    run.main()  # which aborts the other ranks if this one fails


if __name__ == "__main__":
    main()
