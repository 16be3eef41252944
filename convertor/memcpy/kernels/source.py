"""The source of the kernel for one shape of layout, in any device's dialect."""

from functools import cache
from importlib import resources
from typing import NamedTuple

from .grids import Kernel
from .steps import INDEX, LONGEST_CHAIN, SEARCH, TABLE, Step
from .tiles import LOOPS, TILE_AXES

# Chains up to this long share their kernels, which have each step spelled out in locate.h. A
# search is so much code that six of them would take seconds to compile.
SHORT_CHAIN, SHORT_SEARCHING_CHAIN = 6, 2

PAIRED = {word: Kernel(word, 4, 128) for word in (1, 2, 4, 8, 16)}


class Shape(NamedTuple):
    """All that a kernel knows of a layout when it is compiled."""

    chain: int
    wide: bool
    tables: bool
    searches: bool
    indices: bool
    tree: bool

    @property
    def irregular(self) -> bool:
        return self.tables or self.searches or self.indices or self.tree

    @classmethod
    def of(cls, chain: list[Step], wide: bool, tree: int) -> "Shape":
        kinds = {step.kind for step in chain}
        short = SHORT_SEARCHING_CHAIN if SEARCH in kinds else SHORT_CHAIN
        room = short if len(chain) <= short else LONGEST_CHAIN
        return cls(room, wide, TABLE in kinds, SEARCH in kinds, INDEX in kinds, bool(tree))


class Element(NamedTuple):
    """A word of a paired kernel: its width on each side, and the source that moves it, if any."""

    user_bytes: int
    packed_bytes: int
    source: str = ""


def any_shape(wide: bool) -> Shape:
    return Shape(LONGEST_CHAIN, wide, tables=True, searches=True, indices=True, tree=True)


def common_shape(shapes: set[Shape]) -> Shape:
    """The least that serves layouts of all these shapes, which are all wide or all not."""
    chain, *kinds = map(max, zip(*shapes, strict=True))
    shape = Shape(chain, *kinds)
    is_short = chain <= (SHORT_SEARCHING_CHAIN if shape.searches else SHORT_CHAIN)
    return shape if is_short else shape._replace(chain=LONGEST_CHAIN)


def source(dialect: str, shape: Shape, kernel: Kernel) -> str:
    return assembled(dialect, shape, kernel, text("fragment.h") + text("in_order.h"))


def tiled_source(dialect: str, kernel: Kernel) -> str:
    body = defines(tile_axes=TILE_AXES, loops=LOOPS) + text("in_tiles.h")
    return _words(dialect, Shape.of([], False, 0), kernel) + body


def paired_shape(first: Shape, second: Shape) -> Shape:
    """One kernel serves two short chains of repeats, and a slower one all else."""
    is_plain = first == second and first.chain == SHORT_CHAIN and not first.irregular
    return first if is_plain else any_shape(first.wide)


def paired_source(dialect: str, shape: Shape, element: Element) -> str:
    by_element = element.source and text("elements.h") + element.source
    body = defines(packed_bytes=element.packed_bytes) + by_element + text("paired.h")
    return assembled(dialect, shape, PAIRED[element.user_bytes], body)


def integer(user_bytes: int, packed_bytes: int, signed: bool, as_index: bool = False) -> Element:
    """An element of integers.h."""
    macros = defines(signed=int(signed), as_index=int(as_index))
    return Element(user_bytes, packed_bytes, macros + text("integers.h"))


def defines(**macros: object) -> str:
    return "".join(f"#define {name.upper()} {value}\n" for name, value in macros.items())


@cache
def text(name: str, package: str | None = __package__) -> str:
    return resources.files(str(package)).joinpath(name).read_text()


def assembled(dialect: str, shape: Shape, kernel: Kernel, body: str) -> str:
    return _words(dialect, shape, kernel) + text("locate.h") + body


def _words(dialect: str, shape: Shape, kernel: Kernel) -> str:
    macros = shape._asdict() | kernel._asdict() | {"unrolled": shape.chain <= SHORT_CHAIN}
    numbers = {name: int(value) for name, value in macros.items()}
    return defines(**numbers) + dialect + text("words.h")
