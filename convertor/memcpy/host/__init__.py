"""Compiled copy loops between two places in host memory."""

from ..module import DONE, SHORTCUTS, Completion, Module, Move

try:
    from . import _engine as engine
except ImportError:
    engine = None  # type: ignore[assignment]
else:
    SHORTCUTS.append(engine)


class Host(Module):
    name = "host"
    priority = 50

    def refusal(self, move: Move) -> str | None:
        return self.absence() if move.on_host else "it serves host memory only"

    def absence(self) -> str | None:
        if engine is None:
            return "its extension is not built (install mpi-convertor with a C compiler at hand)"
        return None

    def start(self, move: Move) -> Completion:
        program = move.layout.compiled(engine.Program)
        user, packed = move.user.address, move.packed.address
        program.move(user, packed, move.start, move.nbytes, move.packing, move.uncached)
        return DONE

    def describe(self, move: Move) -> str:
        return "one pass of compiled loops"
