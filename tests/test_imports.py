"""Who may import what, in all files: Python's, Cython's and the stubs."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]  # the checkout, also where a wheel is tested
PACKAGES = "datatypes", "convertor", "transports"
# A part imports only from itself and from those before it. Those on one line are peers.
LAYERS = {
    "": PACKAGES,
    "convertor.": [
        "settings",
        "memory",
        "moves",
        "memcpy",
        "messages",
        "packing",
        "awareness devices exporting mirror pinning ring sharing tables",
        "__main__",
    ],
    "transports.": [
        "starting",
        "node",
        "core",
        "plans",
        "wrapped",
        "connected",
        "patterns",
        "frameworks",
        "check communicator substitutes",
        "__main__",
    ],
}
# Who may import these, and all that is in them.
RESERVED = {
    "convertor.memcpy": ["convertor"],
    "cupy": ["convertor.memcpy.gpu", "convertor.memcpy.cuda"],
    "cuda": ["convertor.memcpy.cuda"],
    "pyopencl": ["convertor.memcpy.opencl"],
    "mpi4py": ["transports", "datatypes.mpi_types", "datatypes.coercion"],
    **{name: ["transports.frameworks"] for name in ("jax", "numba", "torch")},
}
# The files of `transports` that may call C's copies, and what they copy. None of it is payload.
COPYING = {
    "transports.connected.channel": "descriptors",
    "transports.connected.direct": "a CUDA IPC handle",
    "transports.connected.payload": "descriptors",
    "transports.core.checked": "the counts in a signature",
    "transports.plans.keys": "the arguments in a key",
    "transports.plans.reading": "shapes and strides",
}

FROM = re.compile(r"^ *from ([\w.]+) c?import (\([^)]*\)|.*)", re.M)
PLAIN = re.compile(r"^ *c?import ([\w.]+)(?: as \w+)?(?: +#.*)?$", re.M)
SUFFIXES = ".py", ".pyi", ".pyx", ".pxd", ".pxi"
FILES = [p for name in PACKAGES for p in ROOT.glob(f"{name}/**/*") if p.suffix in SUFFIXES]


def module_of(path):
    """An included file is part of the extension that includes it."""
    if path.suffix == ".pxi":
        includes = f'include "{path.name}"'
        return module_of(next(each for each in FILES if includes in each.read_text()))
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def is_within(name, package):
    return f"{name}.".startswith(f"{package}.")


@pytest.fixture(scope="module")
def imports():
    """For each of our modules, the names of all that it imports."""
    ours, found = set(map(module_of, FILES)), defaultdict(set)
    for path in FILES:
        text, module = path.read_text(), module_of(path)
        found[module] |= set(PLAIN.findall(text))
        for source, names in FROM.findall(text):
            source = resolve_name(source, module_of(path.with_name("__init__.py")))
            for name in re.findall(r"\w+", re.sub(r" as \w+|#.*", "", names)):
                member = f"{source}.{name}"
                found[module].add(source if source in ours and member not in ours else member)
        found[module].discard(module)
    assert "convertor.packing.packer" in found["transports.core.argument"]  # a cimport
    return dict(found)


def test_no_file_is_in_a_cycle(imports):
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("transports.core.argument") < order.index("transports.wrapped.window")


@pytest.mark.parametrize("prefix", LAYERS)
def test_no_file_imports_from_a_layer_above_it(imports, prefix):
    depths = {
        prefix + name: depth for depth, layer in enumerate(LAYERS[prefix]) for name in layer.split()
    }
    placed = {m: depth for m in imports for name, depth in depths.items() if is_within(m, name)}
    assert placed.keys() == {module for module in imports if module.startswith(prefix)}
    assert not [(a, b) for a in placed for b in imports[a] if placed.get(b, -1) > placed[a]]


@pytest.mark.parametrize("package", RESERVED)
def test_only_its_own_part_imports_a_package(imports, package):
    users = {m for m, names in imports.items() if any(is_within(name, package) for name in names)}
    assert users
    assert not [m for m in users if not any(is_within(m, each) for each in RESERVED[package])]


def test_transports_leave_the_payload_to_the_convertor(imports):
    copies = {"libc.string.memcpy", "libc.string.memmove"}
    copying = {m for m, names in imports.items() if is_within(m, "transports") and names & copies}
    assert copying == COPYING.keys()
