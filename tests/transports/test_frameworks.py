"""What concerns a whole process that uses Numba, JAX or PyTorch. Their steps are in `ranks/`."""

import pytest

from tests.support.processes import launch, mpirun, run_on_two


def test_no_framework_is_imported_for_a_program_that_has_none():
    program = """
import sys, numpy, transports
from mpi4py import MPI
u = numpy.ones(4)
plan = transports.halo(MPI.COMM_WORLD.Create_cart([2]), u)
plan.apply(u), plan.table, transports.get_include()
print("imported", {"numba", "jax", "torch"} & set(sys.modules))
"""
    assert run_on_two(program).count("imported set()") == 2


@pytest.mark.parametrize(
    "module",
    [
        pytest.param(name, marks=getattr(pytest.mark, name.split(".")[0]))
        for name in ("jax.numpy", "torch")
    ],
)
def test_an_mpi_without_threads_is_refused(module):
    program = f"""
import mpi4py
mpi4py.rc.thread_level = "funneled"
import {module} as xp, transports
from mpi4py import MPI
transports.halo(MPI.COMM_SELF.Create_cart([1]), xp.ones(4)).apply(xp.ones(4))
"""
    assert "MPI needs THREAD_MULTIPLE" in launch(1, "-c", program).stderr


@pytest.mark.numba
def test_numba_may_cache_a_function_that_takes_a_plan(tmp_path):
    (program := tmp_path / "program.py").write_text("""
import numba, numpy, transports
from mpi4py import MPI

@numba.njit(cache=True)
def step(plan, u):
    plan(u)

u = numpy.arange(4.0)
step(transports.halo(MPI.COMM_SELF.Create_cart([1], [True]), u), u)
print(u.tolist(), "hits:", step.stats.cache_hits.total())
""")
    for hits in 0, 1:
        assert f"[2.0, 1.0, 2.0, 1.0] hits: {hits}" in mpirun(1, str(program))


@pytest.mark.example
@pytest.mark.parametrize(
    "example",
    [
        pytest.param(name, marks=getattr(pytest.mark, name.split("_")[0]))
        for name in ("numba_reaction", "jax_wave", "torch_convolution")
    ],
)
@pytest.mark.parametrize("ranks", [2, 4])
def test_framework_examples(example, ranks):
    assert "matches the serial run" in mpirun(ranks, f"examples/{example}.py")
