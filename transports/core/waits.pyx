"""Completes lists of requests, ours and mpi4py's, in time that is linear in their number.

The calls whose result cannot be asked for twice add each completion to `done`, as its index, its
request, its status and its object. After any exception, `unreport` keeps those for the next call.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from .argument cimport unpack_all
from .transfer cimport ACTIVE, ARRIVED, Transfer, clear_failed, copy_status, pause, progress

from mpi4py import MPI
from mpi4py.MPI import UNDEFINED, Request as MpiRequest, Status

cdef enum:
    # One poll of MPI moves only a few messages, so there is a poll for every so many requests.
    BLOCK = 64

cdef object NO_REQUEST = MpiRequest()
cdef list ignored = []  # statuses that nobody has asked for, which only an error reads
test_all, test_any = MpiRequest.Testall, MpiRequest.Testany
cdef dict unreported = {}  # completions of mpi4py's requests, by the request's identity


def unreport(list done):
    for completion in done:
        if isinstance(completion[1], Transfer):
            (<Transfer>completion[1]).state = ARRIVED
        else:
            unreported[id(completion[1])] = completion


def Waitall(requests, statuses=None):
    """Wait for all the requests, ours and mpi4py's, to complete."""
    return complete_all(requests, statuses, True, None) is not None


def Testall(requests, statuses=None):
    """Complete all the requests if that takes no waiting, and say whether it did."""
    return complete_all(requests, statuses, False, None) is not None


def all_objects(requests, list done, statuses, bint wait):
    """Whether all are complete, and if so the objects that they have received."""
    objects = complete_all(requests, statuses, wait, done)
    return objects is not None, objects


cdef complete_all(requests, statuses, bint wait, list done):
    """None unless all are complete. With `done`, the objects that they have received."""
    cdef Py_ssize_t i, count = len(requests)  # an iterator would be used up before the unpacking
    cdef list given = list(requests), theirs = given, found
    cdef Transfer transfer
    if statuses is None and done is None:
        while len(ignored) < count:
            ignored.append(Status())
        found = ignored[:count]
    else:
        found = [Status() for _ in range(count)]
    for i in range(count):
        if isinstance(given[i], Transfer):
            transfer, theirs = <Transfer>given[i], given[:] if theirs is given else theirs
            theirs[i] = transfer._mpi if transfer.state == ACTIVE else NO_REQUEST
            found[i] = transfer.status if transfer.state == ACTIVE else found[i]

    cdef int64_t spins = 0
    cdef list written = found
    objects = True
    while True:
        try:
            if done is None:
                complete = test_all(theirs, written)
            else:
                complete, objects = MpiRequest.testall(theirs, written)
        except MPI.Exception as error:
            theirs, written = theirs[:], written[:]
            if sort_out(given, theirs, written, error) or done is not None:
                finish(given, found, statuses)  # a failure must not lose what the others received
                raise
            continue
        if complete:
            break
        if not wait:
            return None
        pause(&spins)
        for i in range(count // BLOCK):
            MPI.COMM_SELF.Iprobe()

    for i in range(count if theirs is not given or done is not None or unreported else 0):
        if isinstance(given[i], Transfer):
            transfer = <Transfer>given[i]
            if transfer.state == ACTIVE:
                transfer.arrive()
            elif transfer.state == ARRIVED:
                found[i] = transfer.status
            continue
        earlier = unreported.pop(id(given[i]), None) if unreported else None
        if earlier is not None and not given[i]:
            found[i] = earlier[2]
            if done is not None:
                objects[i] = earlier[3]
        if done is not None and objects[i] is not None:
            done.append((i, given[i], found[i], objects[i]))
    finish(given if theirs is not given else (), found, statuses)
    return objects


cdef bint sort_out(list given, list theirs, list written, error) except -1:
    """After an error of `Testall`, set aside those that it has completed. Say if any has failed.

    None may have: MPICH 5.0 reports an error for each partitioned or persistent collective request.
    """
    cdef bint itemised = error.Get_error_class() == MPI.ERR_IN_STATUS, failed = not itemised
    cdef bint any_complete = False
    for i, (request, mpi) in enumerate(zip(given, theirs)):
        code = written[i].error if itemised else MPI.ERR_PENDING if mpi else MPI.ERR_OTHER
        is_ours = isinstance(request, Transfer) and (<Transfer>request).state == ACTIVE
        if code == MPI.SUCCESS and (not mpi or isinstance(mpi, MPI.Prequest)):
            any_complete |= mpi is not NO_REQUEST
            theirs[i], written[i] = NO_REQUEST, Status()
            if is_ours:
                (<Transfer>request).arrive()
        elif code not in (MPI.SUCCESS, MPI.ERR_PENDING):
            failed = True
            clear_failed(mpi)
            if is_ours:
                (<Transfer>request).end()
    return failed or not any_complete


cdef finish(requests, list found, statuses):
    """Unpack those of ours that have arrived, copy the statuses out, and only then end them."""
    cdef Transfer transfer
    cdef list arrived = None
    if requests:
        arrived = [r for r in requests if isinstance(r, Transfer) and (<Transfer>r).state == ARRIVED]
        unpack_all([transfer.recv for transfer in arrived if transfer.recv is not None])
    progress(True)
    if statuses is not None:
        if isinstance(statuses, list):  # as in mpi4py, a list grows and a tuple takes what fits
            statuses.extend([Status() for _ in range(len(found) - len(statuses))])
        for source, target in zip(found, statuses):
            copy_status(source, target)
        PyErr_CheckSignals()  # or a handler that is due would raise once the statuses are gone
    if arrived is not None:
        for transfer in arrived:
            transfer.end()


def any_of(requests, list done, status, bint wait, bint objects):
    """The index of a request that has completed, whether that is decided, and its object."""
    statuses = None if status is None else (status,)
    cdef bint active = complete_some(requests, done, statuses, wait, objects, 1)
    if done:
        return done[0][0], True, done[0][3]
    if status is not None and not active:
        copy_status(Status(), status)
    return UNDEFINED, not active, None


def some_of(requests, list done, statuses, bint wait, bint objects):
    """The indices of all that have completed and their objects, or None twice if none is active."""
    if not complete_some(requests, done, statuses, wait, objects, len(requests)):
        return None, None
    return [each[0] for each in done], [each[3] for each in done]


cdef bint complete_some(
    requests, list done, statuses, bint wait, bint objects, Py_ssize_t most
) except -1:
    """Complete up to `most` requests, and say whether any was active."""
    cdef Py_ssize_t begin, count = len(requests)
    cdef list given = requests if type(requests) is list else list(requests)
    cdef bint active
    cdef int64_t spins = 0
    while True:
        active = False
        for begin in range(0, count, BLOCK):
            active |= collect(given[begin : begin + BLOCK], begin, done, objects, most)
            if len(done) == most:
                break
        if done or not (wait and active):
            break
        pause(&spins)
    if done:
        finish([each[1] for each in done], [each[2] for each in done], statuses)
    return active or len(done) > 0


cdef bint collect(list given, Py_ssize_t begin, list done, bint objects, Py_ssize_t most) except -1:
    """`complete_some` for one block, which begins at an index, without a wait.

    It asks for one request at a time, since a `Testsome` that fails does not say which succeeded.
    """
    cdef list theirs = given[:]
    cdef Py_ssize_t i
    cdef Transfer transfer
    for i in range(len(given)):
        if len(done) == most:
            return True
        if isinstance(given[i], Transfer):
            transfer = <Transfer>given[i]
            theirs[i] = transfer._mpi if transfer.state == ACTIVE else NO_REQUEST
            if transfer.state == ARRIVED:
                done.append((begin + i, transfer, transfer.status, None))
        elif unreported and id(given[i]) in unreported and MpiRequest.Test(given[i]):
            done.append((begin + i, *unreported.pop(id(given[i]))[1:]))

    while len(done) < most:
        status, received = Status(), None
        try:
            if objects:
                index, decided, received = MpiRequest.testany(theirs, status)
            else:
                index, decided = test_any(theirs, status)
        except MPI.Exception:
            for request in given:
                if isinstance(request, Transfer) and not (<Transfer>request)._mpi:
                    if (<Transfer>request).state == ACTIVE:
                        (<Transfer>request).end()
            raise
        if index == UNDEFINED:
            return not decided
        request, theirs[index] = given[index], NO_REQUEST
        if isinstance(request, Transfer):
            (<Transfer>request).status = status
            (<Transfer>request).arrive()
        elif request:
            MpiRequest.Test(request)  # Intel MPI leaves a persistent one with PROC_NULL active
        done.append((begin + index, request, status, received))
    return True
