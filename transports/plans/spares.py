"""The shared segments of dropped plans, one for each peer, which the next plan may take over.

Fresh pages cost several times as much as a step. A spare goes once it has been idle for a while.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from convertor.memory.pool import tidiers

from ..node.segment import Segment
from .context import Context

SMALLEST_BYTES = 256 << 10  # a smaller one is made in less time than a plan is

_spares = WeakKeyDictionary[Context, dict[int, Segment]]()
_idle: set[str] = set()


def keeping(context: Context, segments: dict[int, Segment]) -> Callable[[], None]:
    """A call that makes spares of those that the dictionary then has, by peer."""
    spares = _spares.setdefault(context, {})

    def keep() -> None:
        spares.update({p: each for p, each in segments.items() if each.nbytes >= SMALLEST_BYTES})

    return keep


def agreed(context: Context, sizes: dict[int, int]) -> dict[int, Segment]:
    """By peer, the spares of about the right size that both ends have. This is collective."""
    spares = _spares.get(context, {})
    ours = {peer: each for peer in sizes if (each := spares.pop(peer, None))}
    ours = {peer: each for peer, each in ours.items() if 1 <= each.nbytes / sizes[peer] <= 2}
    theirs = context.swap({peer: each.name for peer, each in ours.items()})
    _idle.difference_update(each.name for each in ours.values())
    return {peer: each for peer, each in ours.items() if theirs.get(peer) == each.name}


def tidy() -> None:
    # Unlike `values`, this takes a copy, so another thread may make a plan meanwhile.
    kept = [_spares[context] for reference in _spares.keyrefs() if (context := reference())]
    every = [(spares, *each) for spares in kept for each in list(spares.items())]
    for spares, peer, segment in every:
        if segment.name in _idle:
            spares.pop(peer, None)
    _idle.clear()
    _idle.update(segment.name for _, _, segment in every)


tidiers.append(tidy)
