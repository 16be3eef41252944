"""The source of the kernel for one shape of layout. Nothing here needs a device."""

from importlib import resources
from typing import NamedTuple

from .grids import Kernel
from .steps import INDEX, LONGEST_CHAIN, SEARCH, TABLE, Step

# Chains up to this long share their kernels, which have each step spelled out. A search is so
# much code that six of them would take seconds to compile.
SHORT_CHAIN, SHORT_SEARCHING_CHAIN = 6, 2

PAIRED = {word: Kernel(word, 4, 128, False) for word in (1, 2, 4, 8, 16)}

# The dtypes that a kernel can accumulate, as CUDA spells them, and those that atomicAdd serves.
ELEMENTS = {
    "bool": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "u64",
    "bfloat16": "bf16",
    "float16": "f16",
    "float32": "f32",
    "float64": "double",
}
NATIVE_SUMS = {
    "int32": "unsigned",
    "uint32": "unsigned",
    "int64": "u64",
    "uint64": "u64",
    "float64": "double",
}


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


def any_shape(wide: bool) -> Shape:
    return Shape(LONGEST_CHAIN, wide, tables=True, searches=True, indices=True, tree=True)


def source(shape: Shape, kernel: Kernel) -> str:
    return _assembled(shape, kernel, "in_tiles.cuh" if kernel.tiled else "in_order.cuh")


def paired_source(word: int, wide: bool, combine: tuple[str, str] | None) -> str:
    """`combine` is an operation and one of the ELEMENTS."""
    if combine is None:
        return _assembled(any_shape(wide), PAIRED[word], "paired.cuh")
    operation, element = combine
    native = operation == "sum" and element in NATIVE_SUMS
    spelled = NATIVE_SUMS[element] if native else ELEMENTS[element]
    defines = f"#define COMBINE op_{operation}\n#define ELEMENT {spelled}\n"
    defines += f"#define NATIVE_SUM {int(native)}\n"
    return defines + _assembled(any_shape(wide), PAIRED[word], "accumulate.cuh", "paired.cuh")


def _assembled(shape: Shape, kernel: Kernel, *files: str) -> str:
    macros = shape._asdict() | kernel._asdict() | {"unrolled": shape.chain <= SHORT_CHAIN}
    defines = "".join(f"#define {name.upper()} {int(value)}\n" for name, value in macros.items())
    parts = ("locate.cuh", *files)
    return defines + "".join(resources.files(__package__).joinpath(p).read_text() for p in parts)
