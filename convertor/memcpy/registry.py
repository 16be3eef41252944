"""The modules that there are: built in, found through entry points, or registered in code."""

import logging
import threading

from . import cuda, opencl
from .accelerator import OnDevice
from .copier import Copier, Outside
from .host import Host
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
_lock = threading.RLock()
_searched = False


def modules() -> list[Module]:
    """All of them, the highest priority first."""
    if not _ranked:
        # Not on import: an entry point's own module may be the one that is importing us.
        with _lock:
            _search()
            _rank()
    return _ranked


def register(module: Copier | type[Copier]) -> None:
    """Add a memcpy module, in place of any outside one of the same name."""
    added = _checked(module)
    with _lock:
        _outside[added.name] = added
        failures.pop(added.name, None)
        if _ranked:
            _rank()


def _checked(module: Copier | type[Copier]) -> Outside:
    added = Outside(module)
    if any(added.name == each.name for each in BUILT_IN):
        raise ValueError(f"the name {added.name!r} belongs to a built-in memcpy module")
    return added


def _search() -> None:
    global _searched
    if _searched:
        return
    _searched = True  # at once, since a module may pack something while it loads
    from importlib.metadata import entry_points

    found: set[str] = set()
    try:
        entries = list(entry_points(group=GROUP))
    except Exception as error:  # some package's metadata is broken
        return _report("entry points", error)
    for entry in entries:
        try:
            added = _checked(entry.load())
            if added.name in found:
                raise ValueError(f"another entry point has the name {added.name!r} too")
            found.add(added.name)
            _outside.setdefault(added.name, added)
        except (Exception, SystemExit) as error:
            _report(entry.name, error)


def _report(name: str, error: BaseException) -> None:
    failures[name] = f"{type(error).__name__}: {error}"
    # Not a warning, which a filter could turn into a failure of the move at hand.
    logging.getLogger(GROUP).warning("memcpy module %r failed to load: %s", name, failures[name])


def _rank() -> None:
    global _ranked
    host, gpu = BUILT_IN[:2]
    rivalled = {
        built_in.name
        for rival in _outside.values()
        for pair in rival.memories
        if rival.priority > (built_in := gpu if "cuda" in pair else host).priority
    }
    UNRIVALLED.difference_update(rivalled)
    UNRIVALLED.update({host.name, gpu.name} - rivalled)
    _ranked = sorted([*BUILT_IN, *_outside.values()], key=lambda module: -module.priority)
