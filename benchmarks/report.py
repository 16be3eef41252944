"""Rows as a table, printed one by one as they are measured."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from .timing import Row


def show(title: str, rows: Iterable[Row]) -> list[Row]:
    print(f"\n{title} (microseconds, then our speed over the best peer's)", flush=True)
    shown: list[Row] = []
    columns: dict[str, int] = {}
    for row in rows:
        if not row.times.keys() <= columns.keys():
            columns = {name: max(11, len(name) + 2) for name in row.times}
            print(f"{'':26}{'MiB':>9}" + "".join(f"{name:>{w}}" for name, w in columns.items()))
        cells = "".join(f"{_figure(row.times.get(name)):>{w}}" for name, w in columns.items())
        ratios = "".join(f"{ratio:8.2f}x" for ratio in row.speedups().values())
        line = f"{row.case:19}{row.operation:7}{row.nbytes / 2**20:9.3f}{cells}{ratios}  {row.note}"
        print(line.rstrip(), flush=True)
        shown.append(row)
    return shown


def large(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.case != "tiny-column"]


def summarise(rows: list[Row]) -> None:
    """For each of ours and each operation, the geometric mean and the worst five rows."""
    groups: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
    for row in large(rows):
        for name, ratio in row.speedups().items():
            groups[name, row.operation].append((ratio, row.case))
    for (name, operation), ratios in groups.items():
        ratios.sort()
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        worst = ", ".join(f"{case} {ratio:.2f}x" for ratio, case in ratios[:5])
        print(f"{name}, {operation}: geometric mean {mean:.2f}x of {len(ratios)}; worst: {worst}")


def _figure(time: float | None) -> str:
    return "-" if time is None else f"{time:,.{2 if time < 10 else 1 if time < 1000 else 0}f}"
