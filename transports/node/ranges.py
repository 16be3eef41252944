"""The free parts of a range of offsets."""

from bisect import bisect


class FreeRanges:
    """At first, all of `nbytes` are free."""

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._ranges = [(0, nbytes)]  # each as its start and its end, in order, and none adjoining

    @property
    def is_all_free(self) -> bool:
        return self._ranges == [(0, self._nbytes)]

    def take(self, nbytes: int) -> int | None:
        """The lowest offset with room for so many bytes, which are then no longer free."""
        for index, (start, end) in enumerate(self._ranges):
            if end - start >= nbytes:
                rest = [(start + nbytes, end)] if end - start > nbytes else []
                self._ranges[index : index + 1] = rest
                return start
        return None

    def give(self, start: int, nbytes: int) -> None:
        end = start + nbytes
        first = last = bisect(self._ranges, (start, end))
        if first and self._ranges[first - 1][1] == start:
            first -= 1
            start = self._ranges[first][0]
        if last < len(self._ranges) and self._ranges[last][0] == end:
            end = self._ranges[last][1]
            last += 1
        self._ranges[first:last] = [(start, end)]


def rounded_up(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit
