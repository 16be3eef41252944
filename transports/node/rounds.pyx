"""The rounds of messages that set something up. Each takes place at the end of a `with` block.

If the block fails on any rank, every rank raises the first one's error. That travels with the
round's own messages, as its class and its text.
"""

from cpython.bytearray cimport PyByteArray_AS_STRING
from libc.stdint cimport int64_t

from .pending cimport sweep
from .waiting cimport pause_long

from mpi4py import MPI

cpdef enum:
    EXCHANGE_TAGS = 2  # in turn, since a rank may be one exchange ahead of another
    GATHER_TAG = 2
    LETTER_TAG = 3
    ROUND_TAGS = 4

cdef object IN_PLACE = MPI.IN_PLACE, INT64 = MPI.INT64_T, MIN = MPI.MIN, ANY_SOURCE = MPI.ANY_SOURCE
cdef object test = MPI.Request.Test, test_all = MPI.Request.Testall


cdef allreduce_min(comm, bytearray numbers):
    """Replace each of some int64 with the least that any rank has."""
    request = comm.Iallreduce(IN_PLACE, (numbers, INT64), MIN)
    while not test(request):
        pause_long()


cdef class Round:
    """`rank` is this one, as the program names it."""

    cdef object comm
    cdef int rank

    def __init__(self, comm, int rank):
        self.comm = comm
        self.rank = rank

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        failure = None
        if isinstance(error, Exception):
            is_agreed = str(error).startswith("on rank ")  # by a round within the block
            text = str(error) if is_agreed else f"on rank {self.rank}, {error}"
            failure = MemoryError if isinstance(error, MemoryError) else ValueError, text
        elif error is not None:
            return
        failure = self.communicate(failure)
        sweep(False, True)
        if failure is not None:
            raise failure[0](failure[1]) from error

    cdef communicate(self, failure):
        """The failure of the first rank that has one."""
        raise NotImplementedError


cdef class Reduction(Round):
    """Each of the `numbers`, which the block may change, becomes the least that any rank has."""

    cdef public list numbers

    def __init__(self, comm, int rank, numbers):
        self.comm = comm
        self.rank = rank
        self.numbers = list(numbers)

    cdef communicate(self, failure):
        cdef Py_ssize_t i, count = len(self.numbers)
        cdef bytearray memory = bytearray((1 + count) * sizeof(int64_t))
        cdef int64_t *values = <int64_t *>PyByteArray_AS_STRING(memory)
        values[0] = NOBODY if failure is None else self.comm.Get_rank()
        for i in range(count):
            values[1 + i] = self.numbers[i]
        self.reduce(memory)
        self.numbers = [values[1 + i] for i in range(count)]
        return None if values[0] == NOBODY else self.comm.bcast(failure, values[0])

    cdef reduce(self, bytearray memory):
        allreduce_min(self.comm, memory)


cdef int64_t NOBODY = 1LL << 62  # has failed


cdef class SparseExchange(Reduction):
    """The block puts objects into `letters`, by rank. Those that come to this rank replace them.

    This is Hoefler, Siebert and Lumsdaine's NBX: once its synchronous sends are complete, a rank
    joins the reduction, and it receives until that ends.
    """

    cdef public dict letters
    cdef int tag

    def __init__(self, comm, int rank, numbers, int tag):
        Reduction.__init__(self, comm, rank, numbers)
        self.letters = {}
        self.tag = tag

    cdef reduce(self, bytearray memory):
        letters, self.letters = self.letters, {}
        sends = [self.comm.issend(each, rank, self.tag) for rank, each in letters.items()]
        self.receive_until(sends)
        self.receive_until([self.comm.Iallreduce(IN_PLACE, (memory, INT64), MIN)])

    cdef receive_until(self, list requests):
        status = MPI.Status()
        while not test_all(requests):
            while message := self.comm.improbe(ANY_SOURCE, self.tag, status):
                self.letters[status.Get_source()] = message.recv()
            pause_long()


cdef class Gathering(Round):
    """The block sets the object that this rank `tells` all ranks, and the result is `told`.

    `letters` travel meanwhile, as in a `SparseExchange`. The objects go by Bruck's algorithm, which
    unlike MPI's `Allgatherv` needs no round before it for their sizes.
    """

    cdef public object tells
    cdef readonly list told  # by rank
    cdef public dict letters

    cdef communicate(self, failure):
        cdef int rank = self.comm.Get_rank(), size = self.comm.Get_size(), distance
        cdef dict letters = self.letters or {}
        cdef list sends = [self.comm.isend(letters[peer], peer, LETTER_TAG) for peer in letters]
        cdef list known = [(failure, self.tells, list(letters))]  # of this rank and those after it
        while (distance := len(known)) < size:
            peer = (rank - distance) % size
            sends.append(self.comm.isend(known[: size - distance], peer, GATHER_TAG))
            known += self.receive((rank + distance) % size, GATHER_TAG)
        self.told, self.letters, failure = [], {}, None
        for peer, (its_failure, told, readers) in enumerate(known[-rank:] + known[:-rank]):
            failure = failure or its_failure
            self.told.append(told)
            if rank in readers:
                self.letters[peer] = self.receive(peer, LETTER_TAG)
        while not test_all(sends):
            pause_long()
        return failure

    cdef receive(self, peer, tag):
        while not (message := self.comm.improbe(peer, tag)):
            pause_long()
        return message.recv()
