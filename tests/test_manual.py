"""The examples in the README and the manual run as they stand."""

import re
from pathlib import Path

import pytest

from tests.support.places import NO_GPU, needs_opencl
from tests.support.processes import run_on_two

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {
    "opencl.md": needs_opencl,
    "frameworks.md": [pytest.mark.numba, pytest.mark.jax, pytest.mark.torch],
}


def snippets(page):
    """Without a GPU, those that do not name CuPy, except in a comment."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block in blocks if not (NO_GPU and re.search("^[^#\n]*cupy", block, re.M))]


@pytest.mark.example
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=NEEDS.get(page.name, ()))
        for page in PAGES
        if snippets(page)
    ],
)
def test_snippets(page):
    assert run_on_two("\n".join(snippets(page)) + "print('done')").count("done") == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file()
        titles = re.findall("^#+ (.*)", target.read_text(), re.M)
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(
        r"`([\w/]+\.(?:py|pyx|pxi|c|h|cuh))`", (ROOT / "docs/architecture.md").read_text()
    )
    folders = "datatypes", "convertor", "transports", "tests"
    files = [f"/{path.relative_to(ROOT)}" for name in folders for path in (ROOT / name).rglob("*")]
    assert names and not [n for n in names if not any(file.endswith(f"/{n}") for file in files)]
