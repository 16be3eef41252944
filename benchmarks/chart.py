"""Draws saved halo exchanges: python -m benchmarks.chart CHART.svg RESULTS.json ..."""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from .timing import Row

# Each line of the chart is the fastest of some contenders, where a run has any of them.
LINES = {
    "halo plan": ("#1f6fb2", ["ours"]),
    "NumPy by hand": ("#e08a1e", ["by hand"]),
    "CuPy, one kernel each way": ("#e08a1e", ["CuPy"]),
    "MPI datatypes": ("#4a9b4f", ["types", "joined type"]),
    "PETSc": ("#8c6bb1", ["PETSc SF", "SF, boxes"]),
}


def draw(chart: Path, *results: Path) -> None:
    """A panel for each machine that has run `plans`."""
    panels = [
        (saved["machine"][place], [Row(**row) for row in sections["plans"]])
        for saved in (json.loads(each.read_text()) for each in results)
        for place, sections in saved["results"].items()
        if "plans" in sections
    ]
    if not panels:
        return
    size = 5.8 * len(panels), 4
    figure, grid = plt.subplots(1, len(panels), figsize=size, squeeze=False, layout="constrained")
    for axis, (machine, rows) in zip(grid[0], panels, strict=True):
        halos = [row for row in rows if row.operation in ("halo", "halo 2")]
        _halos(axis, [row for row in halos if "ring" in row.case and "f8" in row.case])
        axis.set_title(f"Two ranks on {machine}", fontsize=10)
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(chart)


def _halos(axis: Any, rows: list[Row]) -> None:
    rows = sorted(rows, key=lambda row: row.nbytes)
    for label, (colour, names) in LINES.items():
        if names[0] in rows[0].times:
            times = [min(row.times[name] for name in names) for row in rows]
            kibibytes = [row.nbytes / 1024 for row in rows]
            axis.loglog(kibibytes, times, color=colour, marker=".", label=label)
    axis.set(xlabel="KiB of ghost cells", ylabel="microseconds for an exchange (less is better)")
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
