"""`MPI_Test`, as this MPI can bear it. It is compiled, so that no signal handler loses its answer."""

from mpi4py import MPI


def _by_testany(request, status=None):
    """Intel MPI 2021.19 crashes in the test of a window's request, after a persistent collective.

    Its `Testany` does not, but leaves a persistent request to PROC_NULL active.
    """
    if isinstance(request, MPI.Prequest):
        return MPI.Request.Test(request, status)
    return MPI.Request.Testany([request], status)[1]


test = _by_testany if MPI.get_vendor()[0] == "Intel MPI" else MPI.Request.Test
