"""Compiled copy loops between two places in host memory."""

import warnings

from ..module import DONE, SHORTCUTS, Completion, Module, Move

NOT_BUILT = (
    "its extension is not built: with a C compiler at hand, run `pip install -e .` in the source "
    "folder, or `pip install --force-reinstall mpi-convertor`"
)

try:
    from . import _engine as engine
except ImportError:
    engine = None  # type: ignore[assignment]
    warnings.warn(
        f"mpi-convertor is slow on the host, since {NOT_BUILT}", RuntimeWarning, stacklevel=1
    )
else:
    SHORTCUTS.append(engine)


class Host(Module):
    name = "host"
    priority = 50

    def refusal(self, move: Move) -> str | None:
        return self.absence() if move.on_host else "it serves host memory only"

    def absence(self) -> str | None:
        return None if engine else NOT_BUILT

    def start(self, move: Move) -> Completion:
        program = move.layout.compiled(engine.Program)
        user, packed = move.user.address, move.packed.address
        program.move(user, packed, move.start, move.nbytes, move.packing, move.uncached)
        return DONE

    def describe(self, move: Move) -> str:
        return "one pass of compiled loops"
