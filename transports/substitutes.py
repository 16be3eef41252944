"""Puts wrapped communicators, windows and files, and our requests, in the places of mpi4py's."""

import copyreg
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from mpi4py import MPI

from .core.request import Prequest, Request
from .wrapped.communicator import wrap
from .wrapped.file import File
from .wrapped.window import Window
from .wrapped.wrapping import subclass


def substitute(theirs: type, base: type, members: dict[str, Any], *others: type) -> type:
    """A subclass of `base`, of which all instances of `theirs` and the `others` are instances."""

    class Same(type):
        def __instancecheck__(cls, instance: object) -> bool:
            kinds = (theirs, *others) if cls is made else ()
            return isinstance(instance, kinds) or super().__instancecheck__(instance)

        def __subclasscheck__(cls, kind: type) -> bool:
            return (cls is made and issubclass(kind, theirs)) or super().__subclasscheck__(kind)

    made = Same(theirs.__name__, (base,), members | {"__module__": __package__})
    return made


def request_class(theirs: type, ours: type) -> type:
    """mpi4py's class, whose methods also take our requests, as in `MPI.Request.Wait(request)`."""

    def either(name: str) -> Callable[..., Any]:
        def method(self: Any, *given: Any, **named: Any) -> Any:
            kind = ours if isinstance(self, Request) else theirs
            return getattr(kind, name)(self, *given, **named)

        return method

    members: dict[str, Any] = {}
    for name in dir(theirs):
        if name.endswith(("all", "any", "some")):
            members[name] = staticmethod(getattr(ours, name))
        elif name.lower() in ("wait", "test", "get_status", "cancel", "free", "start"):
            members[name] = either(name)
    return substitute(theirs, theirs, members, ours)


def reduce(comm: MPI.Intracomm) -> Any:
    """Pickle would look for the original of a predefined communicator in `MPI`, in vain."""
    for name in "COMM_WORLD", "COMM_SELF":
        if comm == getattr(MPI, name):
            return resolve_name, (f"{MPI.__name__}:{name}",)
    return comm.__reduce__()


def wrap_everything() -> None:
    if not MPI.Is_initialized():  # the program may take `COMM_WORLD` before it calls `Init`
        MPI.Init_thread()
    world = wrap(MPI.COMM_WORLD, order="K")
    copyreg.pickle(MPI.Intracomm, reduce)
    probes = {
        "Probe": staticmethod(lambda comm, *given, **named: comm.Mprobe(*given, **named)),
        "Iprobe": staticmethod(lambda comm, *given, **named: comm.Improbe(*given, **named)),
    }
    vars(MPI).update(
        COMM_WORLD=world,
        COMM_SELF=wrap(MPI.COMM_SELF, order="K"),
        Request=request_class(MPI.Request, Request),
        Prequest=request_class(MPI.Prequest, Prequest),
        Message=substitute(MPI.Message, MPI.Message, probes),
        Win=substitute(MPI.Win, subclass(Window, MPI.Win, None, "K"), {}),
        File=substitute(MPI.File, subclass(File, MPI.File, None, "K"), {}),
        # MPI has started by now.
        Init=lambda: None,
        Init_thread=lambda required=None: MPI.Query_thread(),
    )
