"""The public names and signatures. Programs depend on every line of api.txt, so only add to it."""

import importlib
import inspect
from pathlib import Path

from mpi4py import MPI

import convertor
import transports
from convertor import exporting, pinning
from convertor.messages import textures
from transports.wrapped.point_to_point import Message
from transports.wrapped.wrapping import Wrapped, subclass

PACKAGES = "datatypes", "convertor", "convertor.memcpy", "convertor.mirror", "transports"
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
RECORDED = Path(__file__).with_name("api.txt").read_text().splitlines()
SPECIAL = "__enter__", "__getitem__", "__iter__", "__len__", "__next__", "__setitem__"
MADE_BY_US = {"Datatype", "Completion", "Segments", "Blocks", "Request", "Prequest", "Plan"}
KINDS = transports.Communicator, transports.File, transports.Window


def signature(call):
    whole = inspect.signature(call)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    text = str(whole.replace(parameters=bare, return_annotation=whole.empty))
    return (
        text.replace(f"={MPI.ANY_SOURCE}", "=ANY")
        .replace(f"={MPI.ANY_TAG}", "=ANY")
        .replace(repr(MPI.SUM), "SUM")
        .replace(repr(MPI.INFO_NULL), "NULL")
    )


def members(name, kind):
    """Those that we define; but of a wrapped class, those that take more than mpi4py's."""
    ours = (each for each in kind.__mro__ if each.__module__.partition(".")[0] in PACKAGES)
    found = {member for each in ours for member in vars(each)}
    if issubclass(kind, Wrapped):
        found = {m for m in found if m[0] != "_" and "stream=" in signature(getattr(kind, m))}
    recorded = (line.removeprefix(f"{name}.") for line in RECORDED if line.startswith(f"{name}."))
    return found | {line.partition("(")[0] for line in recorded}


def described(name, thing):
    if not inspect.isclass(thing):
        yield name + (signature(thing) if callable(thing) else "")
        return
    if thing in KINDS:
        yield name
        return
    yield name + ("" if name.endswith(")") or thing.__name__ in MADE_BY_US else signature(thing))
    for member in sorted(members(name, thing)):
        if not member.startswith("_") or member in SPECIAL:
            value = getattr(thing, member)
            yield f"{name}.{member}" + (
                signature(value) if inspect.isroutine(value) and callable(value) else ""
            )


def lines():
    for package in map(importlib.import_module, PACKAGES):
        for name in sorted(package.__all__):
            yield from described(f"{package.__name__}.{name}", getattr(package, name))
    for name, kind in RESULTS.items():
        yield from described(name, kind)


def test_the_public_surface_is_as_recorded():
    assert list(lines()) == RECORDED


def test_every_public_call_says_what_it_does():
    for package in convertor, transports, importlib.import_module("datatypes"):
        assert all(getattr(package, name).__doc__ for name in package.__all__)
