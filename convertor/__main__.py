"""`python -m convertor info`: what this installation can do on this machine."""

import argparse
import logging
import os
import platform
from collections.abc import Iterator
from importlib import metadata

import numpy as np

from datatypes.mpi_types import load_mpi

from . import __version__
from .awareness import is_gpu_aware
from .memcpy import registry
from .memcpy.host import engine
from .memcpy.on_device import OnDevice
from .memcpy.selection import allowed_modules
from .settings import SETTINGS, memcpy

Rows = Iterator[tuple[str, str]]


def versions() -> Rows:
    yield "mpi-convertor", __version__
    yield "Python", platform.python_version()
    yield "NumPy", np.__version__


def modules() -> Rows:
    forced = (memcpy() or "").lower().replace(",", " ").split()
    for module in registry.modules():
        absence = module.absence()
        state = (
            "ready"
            if module.name.lower() in forced or not forced
            else "left out by CONVERTOR_MEMCPY"
        )
        state = f"unavailable: {absence}" if absence else state
        yield module.name, f"priority {module.priority:<4} {state}"
    for name, reason in registry.failures.items():
        yield name, f"failed to load: {reason}"


def vector_paths() -> Rows:
    for number, name in enumerate(engine.paths()):
        yield name, "available" if number else "in use"


def devices() -> Rows:
    for module in registry.modules():
        if isinstance(module, OnDevice) and not module.absence():
            yield from ((module.name, device) for device in module.devices())


def settings() -> Rows:
    for name, read, meaning in SETTINGS:
        try:
            value = "automatic" if (setting := read()) is None else setting
            if name == "CONVERTOR_MEMCPY":
                allowed_modules(None)
        except ValueError as error:
            yield name, f"invalid: {error}"
        else:
            yield name, f"{value} ({'set' if os.environ.get(name) else 'default'}): {meaning}"


def mpi() -> Rows:
    try:
        MPI = load_mpi()
    except ImportError as error:
        yield "library", f"unavailable: {error}"
        return
    vendor, version = MPI.get_vendor()
    yield "library", f"{vendor} {'.'.join(map(str, version))}"
    yield "standard", "{}.{}".format(*MPI.Get_version())
    yield "mpi4py", metadata.version("mpi4py")
    for name in "CUDA", "ROCm":
        yield f"{name}-aware", "yes" if is_gpu_aware(name.lower()) else "no"


# MPI comes last, since it may end the process when it cannot start.
SECTIONS = {
    "Versions": versions,
    "Memcpy modules": modules,
    "Vector paths": vector_paths,
    "Devices": devices,
    "Settings": settings,
    "MPI": mpi,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m convertor")
    parser.add_argument("command", choices=["info"], help="show modules, devices, MPI and settings")
    parser.parse_args()
    logging.getLogger(registry.GROUP).disabled = True  # the table has its reports
    for title, section in SECTIONS.items():
        rows = [f"  {name:<18} {value}" for name, value in section()]
        print(title, *rows or ["  none"], sep="\n", flush=True)


if __name__ == "__main__":
    main()
