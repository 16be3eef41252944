"""Chooses the module for a move."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datatypes.layout import Layout

from .. import settings
from ..memory import Pointer
from .module import UNRIVALLED, Module, Move
from .registry import failures, modules


def select(move: Move, allowed: Sequence[Module] | None = None) -> Module:
    """The allowed module of highest priority that serves `move`."""
    candidates = allowed or modules()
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
    known = [module.name for module in modules()]
    for name in names:
        if name in failures and name not in known:
            raise ValueError(f"memcpy module {name!r} failed to load: {failures[name]}")
        if name not in known:
            raise ValueError(f"unknown memcpy module {name!r}; choose from {', '.join(known)}")
    return [module for module in modules() if module.name in names]


def is_default(name: str, allowed: Sequence[Module] | None) -> bool:
    """Whether a built-in module with shortcuts is allowed, and no outside one outranks it."""
    names = [module.name for module in allowed or modules()]  # which settles `UNRIVALLED`
    return name in names and name in UNRIVALLED


def move_now(
    layout: Layout,
    first: Pointer,
    values: np.ndarray[Any, Any],
    packing: bool,
    stream: Any = None,
) -> None:
    """Fetch a window into a contiguous array of our own, or store it from there."""
    packed = Pointer(values, values.ctypes.data)
    move = Move(layout, first, packed, 0, values.nbytes, packing, stream)
    select(move).start(move).wait()
