"""Runs the benchmarks, prints each row as it is measured, and saves the figures and a chart."""

import argparse
import json
import platform
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from mpi4py import MPI

from convertor.memcpy.host import engine

from .applications import applications
from .asking import asking
from .blocks import blocks
from .busy import busy
from .calls import calls
from .chart import draw
from .churn import churn
from .collectives import collectives
from .compiling import compiling
from .connected import connected
from .copies import copies
from .crowding import crowding
from .exchanges import exchanges
from .external import external
from .files import files
from .fragments import fragments
from .frameworks import frameworks
from .halo import halo
from .indexed import indexed
from .layouts import LAYOUTS
from .messages import messages
from .mirror import mirror
from .new_shapes import new_shapes
from .other_mpi import OtherMPI
from .overheads import overheads
from .particles import particles
from .patterns import patterns
from .plan_costs import plan_costs
from .plans import plans
from .report import show, summarise
from .ring import ring
from .scale import scale
from .staging import staging
from .steady import steady
from .survey import survey
from .table import compare
from .transposes import transposes
from .variants import SHAPES, SWEEP
from .views import permutations, views

TABLES = {"layouts": LAYOUTS, "sweep": SWEEP, "shapes": SHAPES}
# Layouts that we did not choose.
OUTSIDE = {each.__name__: each for each in (applications, views, permutations)}
# Steps of plans, each beside its best peer.
STEPS = {
    each.__name__: each for each in (plans, transposes, indexed, particles, blocks, frameworks)
}
OTHERS = {
    each.__name__: each
    for each in (
        calls,
        new_shapes,
        busy,
        fragments,
        copies,
        staging,
        scale,
        compiling,
        external,
        halo,
        asking,
        plan_costs,
        crowding,
        patterns,
        messages,
        overheads,
        collectives,
        files,
        survey,
        exchanges,
        connected,
        steady,
        churn,
        mirror,
        ring,
    )
}
SECTIONS = [*TABLES, *OUTSIDE, *STEPS, *OTHERS]
NOT_ON = {"host": {"staging", "halo", "mirror", "ring"}, "gpu": {"busy", "crowding", "overheads"}}


def libraries() -> dict[str, ModuleType]:
    try:
        import cupy
    except ImportError:
        return {"host": np}
    return {"gpu": cupy, "host": np} if cupy.is_available() else {"host": np}


def hardware(xp: Any) -> str:
    if xp is not np:
        return str(xp.cuda.runtime.getDeviceProperties(xp.cuda.Device().id)["name"].decode())
    info = Path("/proc/cpuinfo")
    model = info.read_text().partition("model name")[2] if info.exists() else ""
    name = model.partition("\n")[0].strip("\t :") or platform.machine()
    return f"{name} ({engine.paths()[0]})"


def main() -> None:
    available = libraries()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--on", nargs="+", choices=available, default=list(available))
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--other-mpi", metavar="PYTHON", help="a Python command whose mpi4py has another MPI"
    )
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="a folder")
    options = parser.parse_args()

    others = [OtherMPI(options.other_mpi)] if options.other_mpi and "host" in options.on else []
    sections = {name: partial(compare, table, others=others) for name, table in TABLES.items()}
    sections |= OUTSIDE | STEPS | OTHERS
    machine = {place: hardware(available[place]) for place in options.on}
    versions = {xp.__name__: xp.__version__ for xp in available.values()} | dict([MPI.get_vendor()])
    results: dict[str, dict[str, Any]] = {place: {} for place in options.on}
    options.out.mkdir(parents=True, exist_ok=True)
    saved, chart = options.out / "results.json", options.out / "chart.svg"

    work = [(p, s) for p in options.on for s in options.only if s not in NOT_ON[p]]
    for done, (place, section) in enumerate(work, 1):
        title = f"[{done}/{len(work)}] {section} on {machine[place]}"
        rows = show(title, sections[section](available[place]))
        if section not in OTHERS:
            summarise(rows)
        results[place][section] = [row._asdict() for row in rows]
        everything = {"machine": machine, "versions": versions, "results": results}
        saved.write_text(json.dumps(everything, indent=1))
    if work:
        draw(chart, saved)
        print(f"\nsaved in {options.out}")


if __name__ == "__main__":
    main()
