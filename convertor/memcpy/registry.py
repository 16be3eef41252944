"""The modules that there are: built in, found through entry points, or registered in code."""

import logging
import sys
import threading
from importlib.metadata import entry_points  # here, since a fork amid an import hangs the child

from ..memory.locks import fork_safe_lock
from ..moves.move import Module
from .copier import Copier, Outside

GROUP = "convertor.memcpy"

built_in: list[Module] = []  # the package fills it, since `staged` itself chooses modules
ranked: list[Module] = []  # what `modules` returns, once the entry points have been read
failures: dict[str, str] = {}  # why an entry point gave no module, by its name

_outside: dict[str, Outside] = {}
_lock = fork_safe_lock()
_searching = threading.local()


def modules() -> list[Module]:
    """All the modules, the highest priority first."""
    # Not on import, since an entry point's own module may be the one that is importing us.
    # And not under the lock, since another thread that is importing it may register it.
    complete = bool(ranked) or (not vars(_searching) and _search())
    with _lock:
        found = _by_priority()
        ranked[:] = found if complete or ranked else ()
    return found


def register(module: Copier | type[Copier]) -> None:
    """Add a memcpy module, in place of any outside one of the same name."""
    added = _checked(module)
    with _lock:
        _outside[added.name] = added
        failures.pop(added.name, None)
        ranked[:] = _by_priority() if ranked else ()


def _checked(module: Copier | type[Copier]) -> Outside:
    added = Outside(module)
    if any(added.name == each.name for each in built_in):
        raise ValueError(f"the name {added.name!r} belongs to a built-in memcpy module")
    return added


def _search() -> bool:
    """Load the entry points. False if a module is being imported, and moves something meanwhile."""
    try:
        entries = list(entry_points(group=GROUP))
    except Exception as error:  # some package's metadata is broken
        _report("entry points", error)
        return True
    found, complete, _searching.now = set[str](), True, True
    try:
        for entry in entries:
            try:
                added = _checked(entry.load())
                if added.name in found:
                    raise ValueError(f"another entry point has the name {added.name!r} too")
                found.add(added.name)
                with _lock:
                    _outside.setdefault(added.name, added)
            except (Exception, SystemExit) as error:
                if isinstance(error, AttributeError) and "partially initialized" in str(error):
                    complete = complete and entry.module not in sys.modules
                if complete:
                    _report(entry.name, error)
    finally:
        del _searching.now
    return complete


def _report(name: str, error: BaseException) -> None:
    if name not in failures:
        failures[name] = reason = f"{type(error).__name__}: {error}"
        # Not a warning, which a filter could turn into a failure of the move at hand.
        logging.getLogger(GROUP).warning("memcpy module %r failed to load: %s", name, reason)


def _by_priority() -> list[Module]:
    return sorted([*built_in, *_outside.values()], key=lambda module: -module.priority)
