"""Which parts of a plan may share a byte."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np

from datatypes.axes import is_disjoint, may_meet
from datatypes.clusters import clusters
from datatypes.folding import Placed
from datatypes.runs import runs_between

from .parts import Group, Part

MOST_COMPARED = 1024  # pairs of one cluster. In a larger one, each send is taken to meet a receive.


def with_overlaps(sends: list[Group], receives: list[Group]) -> tuple[list[Group], list[Group]]:
    """The same groups without bundles, whose parts know what they may meet."""
    sends, receives = ([group.unbundled() for group in side] for side in (sends, receives))
    parts = _parts(sends + receives)
    sent = sum(len(group.parts) for group in sends)
    numbers, has_changed = count(1), False
    for cluster in _clusters(parts):
        read, written = [i for i in cluster if i < sent], [i for i in cluster if i >= sent]
        if len(read) * len(written) > MOST_COMPARED:
            meeting = set(cluster)
        else:
            pairs = [(i, j) for i in read for j in written if _meet(parts[i], parts[j])]
            meeting = {i for pair in pairs for i in pair}
        number = next(numbers) if len(written) > 1 else 0
        for i in meeting.union(written if number else ()):
            parts[i] = parts[i]._replace(cluster=number * (i >= sent), meets_opposite=i in meeting)
            has_changed = True
    if not has_changed:
        return sends, receives
    left = iter(parts)
    groups = [each._replace(parts=[next(left) for _ in each.parts]) for each in sends + receives]
    return groups[: len(sends)], groups[len(sends) :]


def has_byte_twice(pieces: list[Group]) -> bool:
    """Whether some pieces certainly overlap, each other or themselves."""
    parts = _parts(pieces)
    groups = [[parts[i] for i in cluster] for cluster in _clusters(parts)]
    groups += [[part] for part in parts if not part.side.layout.compiled(is_disjoint)]
    for group in groups:
        starts, lengths = map(np.concatenate, zip(*map(_runs, group), strict=True))
        if (np.sort(starts + lengths)[:-1] > np.sort(starts)[1:]).any():
            return True
    return False


def _parts(groups: list[Group]) -> list[Part]:
    return [part for group in groups for each in group.parts for part in each.parts()]


def _clusters(parts: list[Part]) -> Iterator[list[int]]:
    by_device = defaultdict(list)
    for number, part in enumerate(parts):
        by_device[part.device].append(number)
    for numbers in by_device.values():
        placed = [Placed(parts[i].side.first.address, parts[i].side.layout) for i in numbers]
        for cluster in clusters(placed):
            yield [numbers[each] for each in cluster]


def _meet(one: Part, other: Part) -> bool:
    distance = other.side.first.address - one.side.first.address
    return may_meet(one.side.layout, other.side.layout, distance)


def _runs(part: Part) -> tuple[np.ndarray, np.ndarray]:
    """The address and the length of each."""
    offsets, lengths = runs_between(part.side.layout, 0, part.size, part.size)
    return offsets + part.side.first.address, lengths
