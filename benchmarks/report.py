"""Rows as a table, printed one by one as they are measured."""

import statistics
from collections.abc import Iterable

from .timing import Row


def show(title: str, rows: Iterable[Row]) -> list[Row]:
    print(f"\n{title} (microseconds, then our speed over the best peer's)", flush=True)
    shown: list[Row] = []
    columns: dict[str, int] = {}
    for row in rows:
        if not row.times.keys() <= columns.keys():
            columns = {name: max(11, len(name) + 2) for name in row.times}
            print(f"{'':23}{'MiB':>9}" + "".join(f"{name:>{w}}" for name, w in columns.items()))
        cells = "".join(f"{_figure(row.times.get(name)):>{w}}" for name, w in columns.items())
        ratios = "".join(f"{ratio:8.2f}x" for ratio in row.speedups().values())
        line = f"{row.case:16}{row.operation:7}{row.nbytes / 2**20:9.3f}{cells}{ratios}  {row.note}"
        print(line.rstrip(), flush=True)
        shown.append(row)
    return shown


def large(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.case != "tiny-column"]


def summarise(rows: list[Row]) -> None:
    speedups = [row.speedups() for row in large(rows)]
    for name in speedups[0]:
        ratios = [row[name] for row in speedups]
        mean = statistics.geometric_mean(ratios)
        print(
            f"{name}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x, of {len(ratios)} rows"
        )


def _figure(time: float | None) -> str:
    return "-" if time is None else f"{time:,.{2 if time < 10 else 1 if time < 1000 else 0}f}"
