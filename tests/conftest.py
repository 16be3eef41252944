import pytest
from hypothesis import HealthCheck, settings

import convertor
from tests.support.gpu import stall
from tests.support.places import ABSENCES  # which takes the GPU before any test module starts MPI

pytest_plugins = ["tests.support.jobs"]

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


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers():
        if reason := ABSENCES.get(marker.name):
            pytest.skip(reason)


@pytest.fixture
def cupy():
    import cupy

    yield cupy
    cupy.cuda.Device().synchronize()


@pytest.fixture
def streams(cupy):
    """Two streams that nothing else orders. Kernels are loaded first, since that synchronises."""
    warm = cupy.zeros((1000, 2))
    convertor.unpack(convertor.pack(warm[:, 0]), warm[:, 1])
    warm.fill(1), warm.copy(), stall()
    cupy.cuda.Device().synchronize()
    return cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
