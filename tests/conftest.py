import pytest
from hypothesis import HealthCheck, settings

import tests.support.places  # noqa: F401 (it takes the GPU before any test module starts MPI)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support.checks")


def pytest_addoption(parser):
    parser.addoption(
        "--memcpy",
        metavar="MODULE",
        help="run test_matrix.py on an outside memcpy module: its name, or package.module:Class",
    )
