"""Chooses the module for a move."""

from collections.abc import Sequence

from .. import settings
from .cuda import Cuda
from .host import Host
from .module import Module, Move
from .numpy import NumPy
from .staged import Staged


def select(move: Move, allowed: Sequence[Module] | None = None) -> Module:
    """The allowed module of highest priority that serves `move`."""
    candidates = allowed or MODULES
    for module in candidates:
        if module.refusal(move) is None:
            return module
    reasons = "; ".join(f"{module.name!r}: {module.refusal(move)}" for module in candidates)
    forced = ", and memcpy= or CONVERTOR_MEMCPY allows no other" if allowed else ""
    raise ValueError(
        f"no memcpy module can move a message in {move.user.place} to or from packed bytes in "
        f"{move.packed.place} ({reasons}){forced}"
    )


def allowed_modules(memcpy: str | None) -> list[Module] | None:
    """The modules that `memcpy` names, or else the environment, or None if neither names any."""
    if memcpy is None and (memcpy := settings.memcpy()) is None:
        return None
    if not isinstance(memcpy, str):
        raise TypeError(f"memcpy must be the name of a module, got {memcpy!r}")
    names = [name.strip() for name in memcpy.split(",")]
    known = [module.name for module in MODULES]
    for name in names:
        if name not in known:
            raise ValueError(f"unknown memcpy module {name!r}; choose from {', '.join(known)}")
    return [module for module in MODULES if module.name in names]


MODULES: list[Module] = sorted(
    [Host(), Cuda(), Staged(select), NumPy()], key=lambda module: -module.priority
)
