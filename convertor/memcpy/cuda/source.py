"""The source of the kernel for one shape of layout. Nothing here needs a device."""

from importlib import resources
from typing import NamedTuple

from .steps import SEARCH, TABLE, Step

THREADS = 256
# How many words of each width a thread has in flight.
WORDS = {1: 16, 2: 16, 4: 8, 8: 8, 16: 4}
# Room for steps grows by this many, so that views of all common ranks share a kernel.
CHAIN_ROOM = 8


class Shape(NamedTuple):
    """All that a kernel knows of a layout when it is compiled."""

    chain: int
    wide: bool
    tables: bool
    searches: bool
    tree: bool

    @classmethod
    def of(cls, chain: list[Step], wide: bool, tree: int) -> "Shape":
        room = max(1, -(-len(chain) // CHAIN_ROOM)) * CHAIN_ROOM
        kinds = {step.kind for step in chain}
        return cls(room, wide, TABLE in kinds, SEARCH in kinds, bool(tree))


def source(shape: Shape, word: int) -> str:
    macros = shape._asdict() | {"word_bytes": word, "words": WORDS[word], "threads": THREADS}
    defines = "".join(f"#define {name.upper()} {int(value)}\n" for name, value in macros.items())
    return defines + resources.files(__package__).joinpath("kernel.cuh").read_text()
