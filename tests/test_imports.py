"""The imports of all files, with the compiled ones and their stubs, which import-linter misses."""

import re
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
IMPORT = re.compile(r"^ *from ([\w.]+) c?import (\([^)]*\)|.*)", re.M)


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def graph():
    files = [
        path for name in SETTINGS["root_packages"] for path in ROOT.glob(f"{name}/**/*.p[yx]*")
    ]
    files = [path for path in files if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]
    imports = {module_of(path): set() for path in files}
    for path in files:
        for source, names in IMPORT.findall(path.read_text()):
            source = resolve_name(source, module_of(path.with_name("__init__")))
            for name in re.findall(r"\w+", re.sub(r" as \w+|#.*", "", names)):
                imported = f"{source}.{name}" if f"{source}.{name}" in imports else source
                imports[module_of(path)] |= {imported} & imports.keys() - {module_of(path)}
    return imports


def test_no_file_is_in_a_cycle():
    order = list(TopologicalSorter(graph()).static_order())
    assert order.index("convertor.packing.packer") < order.index(
        "transports.wrapped.point_to_point"
    )


def test_no_file_imports_from_a_layer_above_it():
    imports = graph()
    for contract in (each for each in SETTINGS["contracts"] if each["type"] == "layers"):
        prefix = "".join(f"{name}." for name in contract.get("containers", ()))
        depths = {
            prefix + name.strip("()"): depth
            for depth, layer in enumerate(contract["layers"])
            for name in layer.split(" : ")
        }
        placed = {m: d for m in imports for n, d in depths.items() if f"{m}.".startswith(f"{n}.")}
        upward = [(a, b) for a in placed for b in imports[a] if placed.get(b, 99) < placed[a]]
        assert not upward
