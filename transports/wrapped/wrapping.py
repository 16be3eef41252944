"""Gives one of mpi4py's objects a subclass with our methods, over the same handle."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any, ClassVar, cast

from mpi4py import MPI

from convertor.messages.parsing import as_region

from ..core.argument import Options
from ..core.forms import Form
from ..core.keeping import progressing
from ..core.own import is_mpi4pys
from .methods import Method, described, rows_of


class Wrapped:
    """A kind of wrapped object. Its subclasses for each base and options come from `subclass`."""

    # A class attribute, because `Dup` keeps the class but not instance attributes.
    _options: ClassVar[Options]

    @staticmethod
    def _method(row: Method, theirs: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
        """Our method for a row, from the base's and the names of mpi4py's parameters."""
        raise NotImplementedError

    @staticmethod
    def _others(base: type) -> Iterator[tuple[str, Callable[..., Any]]]:
        """Our methods that take no buffer, by name."""
        raise NotImplementedError


def as_kind(handle: Any, kind: type, gpu_aware: bool | None, order: str | None) -> Any:
    """The same communicator, window or file, as one of a kind with these options."""
    return recast(handle, subclass(kind, base_of(handle), gpu_aware, order))


def kind_of(handle: Wrapped) -> type:
    return next(k for k in type(handle).__mro__ if _builtin(k) is None)


def base_of(handle: Any) -> type:
    """The class that it had before it was wrapped."""
    return next(k for k in type(handle).__mro__ if _builtin(k) and not issubclass(k, Wrapped))


def recast(handle: Any, kind: type) -> Any:
    """The same handle as another class, whatever arguments a user's subclass asks for."""
    copy = _builtin(kind).__new__(kind, handle)
    getattr(copy, "__dict__", {}).update(getattr(handle, "__dict__", {}))
    return copy


def _builtin(kind: Any) -> Any:
    """The class of mpi4py's that lays its instances out, if there is one."""
    while kind is not None and kind.__module__ != MPI.__name__:
        kind = kind.__base__
    return kind


@cache
def subclass(kind: type[Wrapped], base: type, gpu_aware: bool | None, order: str | None) -> type:
    options = {"_options": Options(gpu_aware, order), "__module__": "transports"}
    return type(base.__name__, (kind, base), _members(cast("type", kind), base) | options)


@cache
def _members(kind: type[Wrapped], base: type) -> dict[str, Any]:
    members: dict[str, Any] = dict(kind._others(base))
    for row, theirs in rows_of(base):
        # A user's subclass may override it with any signature.
        owner = next(k for k in base.__mro__ if _builtin(k) is k and row.name in vars(k))
        original = getattr(owner, row.name)
        names = list(inspect.signature(getattr(original, "__func__", original)).parameters)
        if row.send is Form.MEMORY:
            members[row.name] = _on_memory(row.name, members.get(row.name, theirs), names[1])
        else:
            members[row.name] = described(row, original, kind._method(row, theirs, names))
    return members


def _on_memory(name: str, theirs: Any, first: str) -> Any:
    """A method whose first argument MPI keeps, so that no copy can stand for it."""
    of_class = hasattr(theirs, "__func__")
    theirs = theirs.__func__ if of_class else theirs
    call = progressing(theirs)

    @wraps(theirs)
    def ours(self: Any, *given: Any, **named: Any) -> Any:
        memory = given[0] if given else named.get(first)
        if not (memory is MPI.BUFFER_AUTOMATIC or is_mpi4pys(memory, "K")):
            device = as_region(memory, name=first)._first.device
            if device and not self._options.reads(device):
                raise BufferError(f"{name} needs memory that this MPI can reach, got {device}'s")
        return call(self, *given, **named)

    return classmethod(ours) if of_class else ours
