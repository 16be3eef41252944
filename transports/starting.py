"""Leaves the start of MPI to the program that `python -m transports` runs.

A program chooses its GPU and sets `mpi4py.rc` before that. Open MPI 5 leaves out its CUDA transport
if there is no context when it starts.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MPI = "mpi4py.MPI"


def is_command() -> bool:
    """Whether Python, or mpi4py's runner, imports the package on its way to `__main__`."""
    is_looking = sys.argv[:1] in (["-m"], [__package__])  # later it is the path of a file
    return is_looking and sys.orig_argv[-len(sys.argv) - 1 :][:2] == ["-m", __package__]


def when_loaded(then: Callable[[], object]) -> None:
    """Call `then` at the end of the first import of MPI or of this package, or else now."""
    if MPI in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, _Finder(then))


class _Finder:
    def __init__(self, then: Callable[[], object]) -> None:
        self._then = then

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        others = sys.meta_path if name in (MPI, __package__) else []
        specs = (each.find_spec(name, path, target) for each in others if each is not self)
        if (spec := next(filter(None, specs), None)) and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                sys.meta_path.remove(self)
                execute(module)
                self._then()

            vars(spec.loader).update(exec_module=exec_module)
        return spec
