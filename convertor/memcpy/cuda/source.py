"""The source of the kernel for one shape of layout. Nothing here needs a device."""

from importlib import resources
from typing import NamedTuple

from .grids import Kernel
from .steps import LONGEST_CHAIN, SEARCH, TABLE, Step

# Chains up to this long share their kernels, which have each step spelled out. A search is so
# much code that six of them would take seconds to compile.
SHORT_CHAIN, SHORT_SEARCHING_CHAIN = 6, 2


class Shape(NamedTuple):
    """All that a kernel knows of a layout when it is compiled."""

    chain: int
    wide: bool
    tables: bool
    searches: bool
    tree: bool

    @classmethod
    def of(cls, chain: list[Step], wide: bool, tree: int) -> "Shape":
        kinds = {step.kind for step in chain}
        short = SHORT_SEARCHING_CHAIN if SEARCH in kinds else SHORT_CHAIN
        room = short if len(chain) <= short else LONGEST_CHAIN
        return cls(room, wide, TABLE in kinds, SEARCH in kinds, bool(tree))


def source(shape: Shape, kernel: Kernel) -> str:
    macros = shape._asdict() | kernel._asdict() | {"unrolled": shape.chain <= SHORT_CHAIN}
    defines = "".join(f"#define {name.upper()} {int(value)}\n" for name, value in macros.items())
    parts = ("locate.cuh", "in_tiles.cuh" if kernel.tiled else "in_order.cuh")
    return defines + "".join(resources.files(__package__).joinpath(p).read_text() for p in parts)
