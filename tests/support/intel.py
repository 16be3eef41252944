"""Where Intel MPI departs from the standard. `wrap` leaves these calls to it, unlike `connect`."""

from mpi4py import MPI

from transports.connected.communicator import Connected

IS_INTEL = MPI.get_vendor()[0] == "Intel MPI"


def stays_active(comm):
    """Whether each `Waitany` and `Waitsome` reports a persistent request to `PROC_NULL`."""
    return IS_INTEL and not isinstance(comm, Connected)
