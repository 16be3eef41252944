"""What a pack would do, as text."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from datatypes.layout import Indexed, Layout, Ragged, Repeat, Run, Sequence, Table

from ..memcpy.selection import allowed_modules, select
from ..memory.pointer import Pointer
from ..messages.parsing import as_region
from ..moves.move import Move

SHOWN_NODES = 24


def explain(message: Any) -> str:
    """The layout of `message`, the module that `pack` would choose, and the copies it makes."""
    region = as_region(message)
    first, layout = region._first, region._layout
    # The result would be new memory in the same place, aligned for any word.
    move = Move(
        region._program, first, Pointer(None, 0, first.device), 0, layout.size, packing=True
    )
    module = select(move, allowed_modules(None))
    tree = list(islice(_outline(layout, ""), SHOWN_NODES + 1))
    tree[SHOWN_NODES:] = ["..."] * (len(tree) - SHOWN_NODES)
    return "\n".join(
        [
            f"message  {region._described()}",
            "layout   " + "\n         ".join(tree),
            f"module   {module.name}",
            f"copies   {module.describe(move) if layout.size else 'none'}",
        ]
    )


def _outline(layout: Layout, indent: str) -> Iterator[str]:
    children: tuple[Layout, ...] = ()
    match layout:
        case Run(size):
            line = f"run of {size} bytes"
        case Repeat(count, stride, child):
            line, children = f"repeat {count} times, {stride} bytes apart", (child,)
        case Table(displacements, child):
            line, children = f"table of {len(displacements)} equal blocks", (child,)
        case Indexed(indices, _, _, child):
            line, children = f"table of {len(indices)} indices in device memory", (child,)
        case Ragged(displacements) if layout.contiguous_blocks:
            line = f"table of {len(displacements)} runs, {layout.size} bytes in all"
        case Ragged(displacements, _, stride, child):
            line = f"table of {len(displacements)} ragged blocks, items {stride} bytes apart"
            children = (child,)
        case Sequence(_, _, children):
            line = f"sequence of {len(children)} members"
    yield indent + line
    for child in children:
        yield from _outline(child, indent + "  ")
