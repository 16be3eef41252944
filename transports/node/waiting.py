"""What a rank does while it waits for something that is not MPI's."""

from mpi4py import MPI

HIGHEST_TAG = 32767  # that every MPI has


def move_mpi() -> None:
    """Let MPI work on this process's requests.

    A probe that finds a message makes no progress, so this looks for one that is not there. Nor
    does one on COMM_SELF, in MPICH.
    """
    world, tag = MPI.COMM_WORLD, HIGHEST_TAG
    while MPI.Comm.Iprobe(world, world.rank, tag):
        tag -= 1
