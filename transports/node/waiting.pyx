"""What a rank does between two polls: it moves MPI, and yields its core if other ranks need it."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uintptr_t

from .library cimport Handle, Status, mpi

from mpi4py import MPI

from convertor import settings

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    HIGHEST_TAG = 32767  # that every MPI has
    POLLS_FOR_EACH_PROBE = 16  # a probe takes as long as several polls of a flag
    POLLS_FOR_EACH_YIELD = 6  # on a crowded node, each test of Open MPI's yields too (plans)

cdef object probed = MPI.COMM_WORLD
cdef Handle probed_handle = probed.handle
cdef bint ranks_outnumber_cores = settings.ranks_outnumber_cores()


def share_cores():
    """From now on, let waits yield. The node has more ranks than its launcher has told of."""
    global ranks_outnumber_cores
    ranks_outnumber_cores = True


def is_yielding():
    return ranks_outnumber_cores


def probe_on(comm):
    """Offer a communicator for good, and say whether it has been taken.

    In MPICH a probe among one rank makes no progress. A world of one may yet spawn or connect.
    """
    global probed, probed_handle
    if MPI.Comm.Get_size(probed) > 1 or comm.size == 1:
        return False
    probed = comm
    probed_handle = comm.handle
    return True


cdef void probe() noexcept nogil:
    """Let MPI work on this process's requests.

    A probe that finds a message makes no progress, so this looks for one that is not there.
    """
    cdef int rank, is_there = True, tag = HIGHEST_TAG
    cdef Status status
    if mpi.Comm_rank(probed_handle, &rank):
        return
    while is_there and not mpi.Iprobe(rank, tag, probed_handle, &is_there, &status):
        tag -= 1


cpdef move_mpi():
    """`probe`, during which other threads run."""
    with nogil:
        probe()


cpdef yield_core():
    """Let another rank run, where ranks outnumber cores.

    Elsewhere a yield would hand a whole time slice to any busy process, such as a data loader.
    """
    if ranks_outnumber_cores:
        with nogil:
            sched_yield()


cdef void spin(int64_t *polls) noexcept nogil:
    """The pause between two polls of a wait that no signal may end."""
    polls[0] += 1
    if polls[0] % POLLS_FOR_EACH_PROBE == 0:
        probe()
    elif polls[0] % POLLS_FOR_EACH_YIELD == 0 and ranks_outnumber_cores:
        sched_yield()


cdef relax(int64_t *polls):
    """`spin` for a caller that has the GIL, which it gives up now and then."""
    if (polls[0] + 1) % POLLS_FOR_EACH_PROBE == 0 or ranks_outnumber_cores:
        with nogil:
            spin(polls)
    else:
        spin(polls)


cdef pause(int64_t *polls):
    """The pause between two polls, in which a signal handler may run and raise."""
    PyErr_CheckSignals()
    relax(polls)


cdef pause_long():
    """`pause` after a poll that takes longer than a probe, as one in Python does."""
    PyErr_CheckSignals()
    move_mpi()
    yield_core()


def wait_until(condition):
    """Poll a function until it returns a true value."""
    while not condition():
        pause_long()


def store(uintptr_t address, uint32_t value):
    """Write the flag at an address, after all earlier writes."""
    release(<uint32_t *>address, value)


def load(uintptr_t address):
    """Read the flag at an address, before all later reads."""
    return acquire(<uint32_t *>address)


def add(uintptr_t address, int32_t amount):
    """Add to the count at an address, which other processes change too."""
    add_to(<uint32_t *>address, amount)
