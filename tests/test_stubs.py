"""The stubs say what the extensions have."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import convertor

INSTALLED = Path(convertor.__file__).parents[1]
NEEDS_CUPY = "convertor.memcpy.gpu.", "convertor.memcpy.cuda."


@pytest.mark.stubs
@pytest.mark.parametrize("needs_cupy", [False, True], ids=["host", "gpu"])
def test_stubtest(needs_cupy, tmp_path):
    if needs_cupy and not find_spec("cupy"):
        pytest.skip("needs CuPy, though no GPU")
    paths = [*INSTALLED.glob("convertor/**/*.pyi"), *INSTALLED.glob("transports/**/*.pyi")]
    compiled = [path for path in paths if any(path.parent.glob(f"{path.stem}.*.so"))]
    names = [".".join(path.relative_to(INSTALLED).with_suffix("").parts) for path in compiled]
    names = [name for name in names if name.startswith(NEEDS_CUPY) == needs_cupy]
    settings = tmp_path / "mypy.ini"
    settings.write_text("[mypy]\nignore_missing_imports = True\nfollow_imports = silent\n")
    # A stub has only what Python code uses of its module.
    options = "--concise", "--ignore-missing-stub", f"--mypy-config-file={settings}"
    result = subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", *options, *names], capture_output=True, text=True
    )
    assert names and result.returncode == 0, result.stdout + result.stderr
