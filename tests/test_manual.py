"""The examples in the README and the manual run as they stand."""

import re
from pathlib import Path

import pytest

from tests.places import needs_opencl
from tests.transports.test_under_mpirun import run_on_two

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[needs_opencl] * (page == "opencl.md")) for page in EXAMPLES],
)
def test_examples(page):
    assert run_on_two(EXAMPLES[page] + "print('done')").count("done") == 2
