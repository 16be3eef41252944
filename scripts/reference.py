"""Writes docs/reference.md from the public names, their signatures and their docstrings."""

import importlib
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mpi4py import MPI

import datatypes
import transports
from convertor import exporting, pinning
from convertor.messages import textures
from transports.wrapped.methods import ON_BLOCKS, ON_MESSAGES
from transports.wrapped.point_to_point import Message
from transports.wrapped.wrapping import Wrapped, subclass

PAGE = Path(__file__).parents[1] / "docs/reference.md"
PACKAGES = "transports", "convertor", "convertor.memcpy", "convertor.mirror", "datatypes"
# Users get these from calls, and never name them.
RESULTS = {
    "pin()": pinning.Pin,
    "box()": textures.Box,
    "export()": exporting.Export,
    "attach()": exporting.Attached,
    "wrap()": type(transports.wrap(MPI.COMM_SELF).Create_cart([1])),
    "wrap().Mprobe()": Message,
    "wrap(win)": subclass(transports.Window, MPI.Win, False, None),
    "wrap(file)": subclass(transports.File, MPI.File, False, None),
    "connect()": type(transports.connect(MPI.COMM_SELF)),
}
# Those of the wrapped classes that mpi4py lacks, or that take other types than its own.
OWN_METHODS = {
    "wrap()": {"Exchange_init"},
    "wrap(win)": set(),
    "wrap(file)": {"Set_view"},
    "connect()": {"explain"},
}
SPECIAL = "__enter__", "__getitem__", "__iter__", "__len__", "__next__", "__setitem__"
MADE_BY_US = {"Datatype", "Completion", "Segments", "Blocks", "Request", "Prequest", "Plan"}
KINDS = transports.Communicator, transports.File, transports.Window

HEADING = """# Reference

Every public name, with its signature and its docstring. `make reference` writes this page from the
code. In a signature, `ANY` stands for `MPI.ANY_SOURCE` or `MPI.ANY_TAG`.
"""


def signature(call: Any) -> str:
    """That of a function, without what differs from one MPI to another."""
    whole = inspect.signature(call)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    text = str(whole.replace(parameters=bare, return_annotation=whole.empty))
    return (
        text.replace(f"={MPI.ANY_SOURCE}", "=ANY")
        .replace(f"={MPI.ANY_TAG}", "=ANY")
        .replace(repr(MPI.SUM), "SUM")
        .replace(repr(MPI.BYTE), "BYTE")
        .replace(repr(MPI.INFO_NULL), "NULL")
    )


def members(kind: type) -> set[str]:
    """Those that we define; but of a wrapped class, those that take more than mpi4py's."""
    if kind in KINDS:
        return set()
    ours = (each for each in kind.__mro__ if each.__module__.partition(".")[0] in PACKAGES)
    found = {m for each in ours for m in vars(each) if not m.startswith("_") or m in SPECIAL}
    if issubclass(kind, Wrapped):
        return {member for member in found if "stream=" in signature(getattr(kind, member))}
    return found


def spelled(name: str, thing: Any) -> str:
    """A name, with its parameters if users call it."""
    if not inspect.isclass(thing):
        return name + signature(thing) if inspect.isroutine(thing) and callable(thing) else name
    is_made_by_us = name.endswith(")") or thing in KINDS or thing.__name__ in MADE_BY_US
    return name if is_made_by_us else name + signature(thing)


def public(package: str) -> Iterator[tuple[str, Any]]:
    module = importlib.import_module(package)
    for name in sorted(module.__all__):
        yield f"{package}.{name}", getattr(module, name)


def method(kind: type, name: str) -> str:
    text = spelled(name, getattr(kind, name))
    return text.replace("(self, ", "(").replace("(self)", "()").replace("(/, ", "(")


def entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if (call := spelled(name, thing)) != name:
        yield f"`{call.removeprefix(name.rpartition('.')[0] + '.')}`"
    if name in OWN_METHODS:
        yield "\n".join(listed(thing, OWN_METHODS[name]))
        yield from wrapped_methods(name, thing)
    else:
        yield inspect.getdoc(thing) or ""
        yield "\n".join(listed(thing, {"Open"} if thing is transports.File else None))


def wrapped_methods(name: str, kind: type) -> Iterator[str]:
    if name == "connect()":
        yield "It also has all that `wrap()` gives."
        return
    yield "These methods are mpi4py's." + ON_MESSAGES + ON_BLOCKS * issubclass(kind, MPI.Comm)
    names = sorted(members(kind) - OWN_METHODS[name])
    yield "```text\n" + "".join(f"{method(kind, each)}\n" for each in names) + "```"


def listed(kind: Any, names: set[str] | None = None) -> Iterator[str]:
    """An item for each member that the class does not have from another on this page."""
    if not inspect.isclass(kind):
        return
    bases = [
        base
        for base in kind.__mro__[1:]
        if any(base is it for p in PACKAGES for _, it in public(p))
    ]
    if names is None:
        inherited = {m for b in bases for m in members(b) if getattr(b, m) is getattr(kind, m)}
        yield from (f"- All that a `{base.__name__}` has." for base in bases[:1])
        names = members(kind) - inherited
    for name in sorted(names):
        yield f"- `{method(kind, name)}`" + documentation(kind, name)


def documentation(kind: type, name: str) -> str:
    member = getattr(kind, name)
    if getattr(getattr(member, "__self__", None), "__module__", None) == MPI.__name__:
        return ": As in mpi4py."
    is_code = inspect.isroutine(member) or inspect.isdatadescriptor(member)
    text = member.__doc__ if is_code and name not in getattr(kind, "_fields", ()) else None
    return ": " + textwrap.indent(inspect.cleandoc(text), "  ").lstrip() if text else ""


def paragraphs() -> Iterator[str]:
    yield HEADING
    for package in PACKAGES:
        yield f"## `{package}`"
        yield inspect.getdoc(importlib.import_module(package)) or ""
        things = {name: it for name, it in public(package) if not inspect.ismodule(it)}
        types = [name for name, it in things.items() if isinstance(it, datatypes.Datatype)]
        for name in (name for name in things if name not in types):
            yield from entry(name, things[name])
        if types:
            yield "### Predefined types"
            yield textwrap.fill(", ".join(f"`{name.rpartition('.')[2]}`" for name in types), 100)
    yield "## What calls return"
    for name, kind in RESULTS.items():
        yield from entry(name, kind)


def text() -> str:
    return "\n\n".join(each.strip() for each in paragraphs() if each) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
