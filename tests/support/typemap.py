"""Datatype descriptions: built with our constructors, with MPI's, or expanded naively.

A description is a predefined name, or a list of a constructor's name and its arguments.
The expansion follows the standard's definitions entry by entry and shares no code with the
library, so it is the oracle where the MPI libraries are wrong.
"""

import itertools
import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

import datatypes as dt

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "data/cases.jsonl").read_text().splitlines()
]

BASIC = {"INT8_T": "i1", "SHORT": "h", "INT": "i", "DOUBLE": "d", "C_FLOAT_COMPLEX": "F"}
BASIC |= {"LONG_DOUBLE": "g"}
PAIRS = {"SHORT_INT": "SHORT", "DOUBLE_INT": "DOUBLE"}


def build(description):
    if isinstance(description, str):
        return getattr(dt, description)
    name, *arguments = description
    if name == "dup":
        return build(arguments[0])
    if name == "struct":
        return dt.struct(*arguments[:2], [build(member) for member in arguments[2]])
    base = build(arguments.pop())
    if name in ("subarray", "darray"):
        return getattr(dt, name)(*arguments[:-1], base, order=arguments[-1])
    return getattr(dt, name)(*arguments, base)


def build_mpi(description):
    from mpi4py import MPI

    if isinstance(description, str):
        return getattr(MPI, description)
    name, *arguments = description
    if name == "struct":
        bases = [build_mpi(member) for member in arguments[2]]
        result = MPI.Datatype.Create_struct(*arguments[:2], bases)
    else:
        bases = [build_mpi(arguments.pop())]
        if name in ("subarray", "darray"):
            arguments[-1] = getattr(MPI, f"ORDER_{arguments[-1]}")
        if name == "darray":
            arguments[3] = [getattr(MPI, f"DISTRIBUTE_{kind.upper()}") for kind in arguments[3]]
            arguments[4] = [darg or MPI.DISTRIBUTE_DFLT_DARG for darg in arguments[4]]
        result = getattr(bases[0], "Dup" if name == "dup" else f"Create_{name}")(*arguments)
    for base in bases:
        if not base.is_predefined:
            base.Free()
    return result.Commit()


class Typemap(NamedTuple):
    offsets: list  # of every byte, in pack order
    lb: int
    ub: int
    alignment: int
    sticky: bool

    @property
    def extent(self):
        return self.ub - self.lb

    def repeated(self, count):
        return [item * self.extent + offset for item in range(count) for offset in self.offsets]


def expand(description):
    if description in list(BASIC):
        dtype = np.dtype(BASIC[description])
        return Typemap(list(range(dtype.itemsize)), 0, dtype.itemsize, dtype.alignment, False)
    if description in list(PAIRS):
        value = expand(PAIRS[description])
        return _join([(0, value), (max(value.ub, 4), expand("INT"))])

    name, *arguments = description
    if name == "struct":
        members = zip(*arguments[:2], map(expand, arguments[2]), strict=True)
        return _join([(at + i * t.extent, t) for n, at, t in members for i in range(n)])
    base = expand(arguments.pop())
    if name == "resized":
        return base._replace(lb=arguments[0], ub=sum(arguments), sticky=True)
    if name in ("subarray", "darray"):
        return _grid(name, arguments[:-1], arguments[-1], base)

    match name.removeprefix("h"), arguments:
        case "contiguous", [count]:
            blocks = [(count, 0)]
        case "vector", [count, length, stride]:
            blocks = [(length, i * stride) for i in range(count)]
        case "indexed", [lengths, displacements]:
            blocks = zip(lengths, displacements, strict=True)
        case "indexed_block", [length, displacements]:
            blocks = [(length, at) for at in displacements]
    unit = 1 if name.startswith("h") else base.extent
    return _join([(at * unit + i * base.extent, base) for n, at in blocks for i in range(n)])


def _join(items):
    counted = [(at, t) for at, t in items if t.sticky] or items
    sticky = any(t.sticky for _, t in items)
    lb = min((at + t.lb for at, t in counted), default=0)
    ub = max((at + t.ub for at, t in counted), default=0)
    alignment = max((t.alignment for _, t in items), default=1)
    while not sticky and (ub - lb) % alignment:
        ub += 1
    return Typemap(
        [at + offset for at, t in items for offset in t.offsets], lb, ub, alignment, sticky
    )


def _grid(name, arguments, order, base):
    if name == "subarray":
        shape = arguments[0]
        axes = [range(start, start + n) for n, start in zip(*arguments[1:], strict=True)]
    else:
        _, rank, shape, kinds, dargs, grid = arguments
        axes = []
        coordinates = np.unravel_index(rank, grid)
        for n, kind, darg, processes, me in zip(
            shape, kinds, dargs, grid, coordinates, strict=True
        ):
            length = darg or (math.ceil(n / processes) if kind == "block" else 1)
            axes.append([i for i in range(n) if i // length % processes == me])
    indices = itertools.product(*axes)
    flat = sorted(int(np.ravel_multi_index(index, shape, order=order)) for index in indices)
    offsets = [i * base.extent + offset for i in flat for offset in base.offsets]
    return Typemap(offsets, 0, math.prod(shape) * base.extent, base.alignment, True)


def signature(description):
    """The name of every basic element, in pack order."""
    if description in list(PAIRS):
        return [PAIRS[description], "INT"]
    if isinstance(description, str):
        return [description]
    if description[0] == "struct":
        blocks = zip(description[1], description[3], strict=True)
        return [name for count, member in blocks for name in count * signature(member)]
    size = len(expand(description[-1]).offsets)
    return signature(description[-1]) * (size and len(expand(description).offsets) // size)


def merged(offsets):
    runs = []
    for offset in offsets:
        if runs and sum(runs[-1]) == offset:
            runs[-1][1] += 1
        else:
            runs.append([offset, 1])
    return [tuple(run) for run in runs]


def offsets_of(segments):
    return [start + i for start, length in segments for i in range(length)]
