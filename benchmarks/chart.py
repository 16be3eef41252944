"""Draws saved results: python -m benchmarks.chart RESULTS.json CHART.svg"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from .report import large
from .timing import CONTIGUOUS, OPERATIONS, Row

COLOURS = {"pack": "#1f6fb2", "unpack": "#e08a1e"}


def draw(results: Path, chart: Path) -> None:
    saved = json.loads(results.read_text())
    panels = [
        [
            (panel, place, sections[name])
            for place, sections in saved["results"].items()
            if name in sections
        ]
        for name, panel in (("layouts", _bars), ("sweep", _lines))
    ]
    panels = [line for line in panels if line]
    if not panels:
        return
    shape = len(panels), max(map(len, panels))
    figure, grid = plt.subplots(
        *shape, figsize=(5.8 * shape[1], 4 * shape[0]), squeeze=False, layout="constrained"
    )
    for line, axes in zip(panels, grid, strict=True):
        for (panel, place, rows), axis in zip(line, axes, strict=False):
            panel(axis, [Row(**row) for row in rows])
            threads = ", one thread" if place == "host" else ""
            axis.set_title(saved["machine"][place] + threads, fontsize=10)
            axis.spines[["top", "right"]].set_visible(False)
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(chart)


def _bars(axis: Any, rows: list[Row]) -> None:
    for shift, operation in zip((-0.2, 0.2), OPERATIONS, strict=True):
        mine = [row for row in large(rows) if row.operation == operation]
        ratios = np.array([next(iter(row.speedups().values())) for row in mine])
        at = np.arange(len(mine))
        bars = axis.barh(at + shift, ratios, 0.4, color=COLOURS[operation], label=operation)
        axis.bar_label(bars, fmt="%.2f", fontsize=7, padding=2)
        axis.set_yticks(at, [row.case for row in mine])
    axis.axvline(1, color="black", linewidth=0.8)
    axis.invert_yaxis()
    axis.set_xlabel("times as fast as the best peer")
    axis.legend(frameon=False, loc="upper right")


def _lines(axis: Any, rows: list[Row]) -> None:
    rows = [row for row in rows if row.operation == "pack"]
    lengths = [int(row.case.split()[-1]) for row in rows]
    for name in rows[0].times:
        if name != "ours, 2 threads":
            rates = [row.nbytes / row.times.get(name, np.nan) / 1e3 for row in rows]
            style = {"color": "grey", "linestyle": ":"} if name == CONTIGUOUS else {"marker": "."}
            axis.semilogx(lengths, rates, base=2, label=name.partition(",")[0], **style)
    axis.set(xlabel="bytes in a run (gaps as long)", ylabel="packed GB/s", ylim=(0, None))
    axis.legend(frameon=False, fontsize=8)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
