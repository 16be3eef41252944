"""Runs the benchmarks and prints each row as it is measured."""

import argparse
import statistics
from collections.abc import Iterable
from types import ModuleType

import numpy as np

from .calls import calls
from .staging import staging
from .table import layouts
from .timing import Row

SECTIONS = {"layouts": layouts, "calls": calls, "staging": staging}
GPU_ONLY = {"staging"}


def libraries() -> dict[str, ModuleType]:
    try:
        import cupy
    except ImportError:
        return {"host": np}
    return {"host": np, "gpu": cupy} if cupy.is_available() else {"host": np}


def show(title: str, rows: Iterable[Row]) -> list[Row]:
    print(f"\n{title} (microseconds, then our speed over the best peer's)")
    shown: list[Row] = []
    for row in rows:
        if not shown:
            columns = {name: max(11, len(name) + 2) for name in row.times}
            print(f"{'':22}{'MiB':>9}" + "".join(f"{name:>{w}}" for name, w in columns.items()))
        cells = "".join(f"{figure(row.times.get(name)):>{w}}" for name, w in columns.items())
        ratios = "".join(f"{ratio:8.2f}x" for ratio in row.speedups().values())
        print(f"{row.case:15}{row.operation:7}{row.nbytes / 2**20:9.3f}{cells}{ratios}", flush=True)
        shown.append(row)
    return shown


def figure(time: float | None) -> str:
    return "-" if time is None else f"{time:,.{2 if time < 10 else 1 if time < 1000 else 0}f}"


def summarise(rows: list[Row]) -> None:
    speedups = [row.speedups() for row in rows if row.case != "tiny-column"]
    for name in speedups[0]:
        ratios = [row[name] for row in speedups]
        mean = statistics.geometric_mean(ratios)
        print(
            f"{name}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x, of {len(ratios)} rows"
        )


def main() -> None:
    available = libraries()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--on", nargs="+", choices=available, default=list(available))
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    options = parser.parse_args()

    for place in options.on:
        for section in options.only:
            if place == "gpu" or section not in GPU_ONLY:
                rows = show(f"{place}: {section}", SECTIONS[section](available[place]))
                if section == "layouts":
                    summarise(rows)


if __name__ == "__main__":
    main()
