"""Which regions of a plan may share a byte."""

from collections import defaultdict
from itertools import islice

from convertor.messages.region import Region
from datatypes.axes import may_meet
from datatypes.clusters import clusters
from datatypes.folding import Placed

MOST_COMPARED = 64  # in a larger cluster, each region is taken to meet the one before


def meet(one: Region, other: Region) -> bool:
    distance = other._first.address - one._first.address
    return one._first.device is other._first.device and may_meet(
        one._layout, other._layout, distance
    )


def waves(regions: list[Region]) -> list[int]:
    """A number for each, higher than that of any earlier one that it may meet."""
    numbers, by_device = [0] * len(regions), defaultdict(list)
    for index, region in enumerate(regions):
        by_device[region._first.device].append(index)
    for indices in by_device.values():
        placed = [Placed(regions[i]._first.address, regions[i]._layout) for i in indices]
        for cluster in clusters(placed):
            members = [indices[each] for each in cluster]
            for count, i in enumerate(members):
                met = (
                    numbers[j] + 1 for j in islice(members, count) if meet(regions[j], regions[i])
                )
                numbers[i] = count if len(members) > MOST_COMPARED else max(met, default=0)
    return numbers
