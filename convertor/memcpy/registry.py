"""The modules that there are: built in, found through entry points, or registered in code."""

import logging
import sys
import threading
from importlib.metadata import entry_points  # here, since a fork amid an import hangs the child

from . import cuda, opencl
from .accelerator import OnDevice
from .copier import Copier, Outside
from .host import Host
from .locks import fork_safe_lock
from .module import UNRIVALLED, Module
from .numpy import NumPy
from .staged import Staged

GROUP = "convertor.memcpy"

BUILT_IN = [
    Host(),
    OnDevice("cuda", 40, cuda.devices),
    OnDevice("opencl", 30, opencl.devices),
    Staged(),
    NumPy(),
]

failures: dict[str, str] = {}  # why an entry point gave no module, by its name

_outside: dict[str, Outside] = {}
_ranked: list[Module] = []
_lock = fork_safe_lock()
_searching = threading.local()
_complete = False


def modules() -> list[Module]:
    """All of them, the highest priority first."""
    if not _complete:
        # Not on import, since an entry point's own module may be the one that is importing us.
        # And not under the lock, since another thread that is importing it may register it.
        complete = not vars(_searching) and _search()
        with _lock:
            _rank(complete)
    return _ranked


def register(module: Copier | type[Copier]) -> None:
    """Add a memcpy module, in place of any outside one of the same name."""
    added = _checked(module)
    with _lock:
        _outside[added.name] = added
        failures.pop(added.name, None)
        _rank()


def _checked(module: Copier | type[Copier]) -> Outside:
    added = Outside(module)
    if any(added.name == each.name for each in BUILT_IN):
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


def _rank(complete: bool = False) -> None:
    global _ranked, _complete
    host, gpu = BUILT_IN[:2]
    rivalled = {
        built_in.name
        for rival in _outside.values()
        for pair in rival.memories
        if rival.priority > (built_in := gpu if "cuda" in pair else host).priority
    }
    _ranked = sorted([*BUILT_IN, *_outside.values()], key=lambda module: -module.priority)
    _complete = _complete or complete
    UNRIVALLED.difference_update(rivalled)
    UNRIVALLED.update({host.name, gpu.name} - rivalled if _complete else ())
