"""Completes lists of requests, ours and mpi4py's, in time that is linear in their number.

The calls whose result cannot be asked for twice add each completion to `done`, as its index, its
request, its status and its object. After any exception, `unreport` keeps those for the next call.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport int64_t

from ..node.pending cimport linger, progress
from ..node.waiting cimport pause
from .argument cimport unpack_all
from .handles cimport test
from .transfer cimport ACTIVE, ARRIVED, Transfer, clear_failed, copy_status

from mpi4py import MPI
from mpi4py.MPI import UNDEFINED, Status

cdef enum:
    # A wait for some polls so many requests at a time, so that its cost stays linear.
    BLOCK = 64

cdef object MpiRequest = MPI.Request, NO_REQUEST = MpiRequest()
cdef object test_object = MpiRequest.test
test_any = MpiRequest.Testany
cdef dict unreported = {}  # completions of mpi4py's requests, by the request's identity


def unreport(list done):
    for completion in done:
        if isinstance(completion[1], Transfer):
            (<Transfer>completion[1]).state = ARRIVED
        else:
            unreported[id(completion[1])] = completion


def Waitall(requests, statuses=None):
    """Wait for all the requests, ours and mpi4py's, to complete."""
    cdef list done = None if statuses is None else []
    try:
        wait_all(checked(requests), done, statuses, False)
    except BaseException:
        unreport(done or [])
        raise
    return True


def Testall(requests, statuses=None):
    """Complete all the requests if that takes no waiting, and say whether it did."""
    return are_complete(checked(requests), statuses, False) and Waitall(requests, statuses)


def all_objects(requests, list done, statuses, bint wait):
    """Whether all are complete, and if so the objects that they have received."""
    if not (wait or are_complete(checked(requests), statuses, True)):
        return False, None
    return True, wait_all(checked(requests), done, statuses, True)


cdef list checked(requests):
    len(requests)  # which refuses an iterator, as mpi4py does
    cdef list given = requests if type(requests) is list else list(requests)
    for request in given:
        is_theirs = PyObject_TypeCheck(request, <PyTypeObject *>MpiRequest)
        if not (is_theirs or isinstance(request, Transfer)):
            raise TypeError(f"expected requests of mpi4py's or of this library's, got {request!r}")
    return given


cdef bint are_complete(list requests, statuses, bint objects) except -1:
    """Whether `wait_all` would not wait. If so, those of mpi4py's are left for it as `unreported`.

    They cannot just be asked: after a `Get_status`, MPICH 5.0 forgets a persistent one's status.
    """
    for request in requests:
        if isinstance(request, Transfer) and not (<Transfer>request).is_complete(False):
            return False
    cdef list theirs = [NO_REQUEST if isinstance(each, Transfer) else each for each in requests]
    if statuses is None and not objects:
        return MpiRequest.Testall(theirs)
    cdef list found = []
    try:
        if objects:
            complete, values = MpiRequest.testall(theirs, found)
        else:
            complete, values = MpiRequest.Testall(theirs, found), [None] * len(theirs)
    except MPI.Exception:
        finish((), found, statuses)
        raise
    for request, status, value in zip(theirs, found, values) if complete else ():
        if not is_empty(status):
            unreported[id(request)] = None, request, status, value
    return complete


cdef bint is_empty(status) except -1:
    """Whether it says no more than that of an inactive request."""
    return status.source == MPI.ANY_SOURCE and not status.Is_cancelled()


cdef list wait_all(list requests, list done, statuses, bint objects):
    """Wait for each in turn, and unpack on the host while later ones are still on their way.

    A repeated `Testall` takes MPICH twice as long, and fails there on persistent collectives.
    """
    cdef list found = None if done is None else [], received = [] if objects else None
    cdef dict errors = None
    cdef bint any_ours = False
    cdef Py_ssize_t i
    for i in range(len(requests)):
        request, status, value = requests[i], None, None
        try:
            if isinstance(request, Transfer):
                status, any_ours = await_ours(<Transfer>request), True
            elif done is None:
                await_theirs(request, None, False)
                if unreported:
                    unreported.pop(id(request), None)
            else:
                status = Status()
                value = await_theirs(request, status, objects)
                earlier = unreported.pop(id(request), None) if unreported else None
                if earlier is not None and is_empty(status):
                    _, _, status, value = earlier
                if not is_empty(status):
                    done.append((i, request, status, value))
        except MPI.Exception as error:  # which must not lose what the others receive
            errors = errors or {}
            errors[i] = error
        if found is not None:
            found.append(Status() if status is None else status)
        if objects:
            received.append(value)

    linger()
    if errors is not None:
        for i, status in enumerate(found or ()):
            status.error = errors[i].Get_error_code() if i in errors else MPI.SUCCESS
    finish(requests if any_ours else (), found, statuses)
    if errors is not None:
        for i in errors:
            if isinstance(requests[i], Transfer) and (<Transfer>requests[i]).error is not None:
                (<Transfer>requests[i]).end()
        if not objects and done is not None:
            done.clear()  # their statuses have been given
        raise MPI.Exception(MPI.ERR_IN_STATUS) from errors[min(errors)]
    return received


cdef await_ours(Transfer transfer):
    """Its status, or None if it is inactive."""
    cdef int64_t spins = 0
    while not transfer.is_complete(True):
        pause(&spins)
    if transfer.error is not None:
        raise transfer.error  # which it keeps until the caller has been told
    if transfer.state != ARRIVED:
        return None
    if transfer.recv is not None and transfer.recv.packer.region._first.device is None:
        transfer.recv.unpack()
    return transfer.status


cdef await_theirs(request, status, bint objects):
    cdef int64_t spins = 0
    while True:
        try:
            if objects:
                complete, value = test_object(request, status)
            else:
                complete, value = test(request, status), None
        except MPI.Exception:
            clear_failed(request)
            raise
        if complete:
            return value
        pause(&spins)


cdef finish(requests, list found, statuses):
    """Unpack those of ours that have arrived, copy the statuses out, and only then end them."""
    cdef Transfer transfer
    cdef list arrived = None, arguments
    cdef bint is_captured = False
    if requests:
        arrived, arguments = [], []
        for request in requests:
            if isinstance(request, Transfer) and (<Transfer>request).state == ARRIVED:
                transfer = <Transfer>request
                arrived.append(transfer)
                is_captured |= transfer.is_captured
                if transfer.recv is not None and transfer.recv.arrived:
                    arguments.append(transfer.recv)
        if arguments:
            unpack_all(arguments)
    if not is_captured:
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
        done.sort()  # by index
        finish([each[1] for each in done], [each[2] for each in done], statuses)
    return active or len(done) > 0


cdef bint collect(list given, Py_ssize_t begin, list done, bint objects, Py_ssize_t most) except -1:
    """`complete_some` for one block, which begins at an index, without a wait.

    It asks for one request at a time, since a `Testsome` that fails does not say which succeeded.
    """
    cdef list theirs = given[:]
    cdef Py_ssize_t i
    cdef Transfer transfer
    cdef bint is_running = False
    for i in range(len(given)):
        if len(done) == most:
            return True
        if isinstance(given[i], Transfer):
            transfer = <Transfer>given[i]
            if transfer.error is not None or not transfer._mpi:  # as a plan has none
                is_running |= not transfer.poll(False)
            theirs[i] = transfer._mpi if transfer.state == ACTIVE and transfer._mpi else NO_REQUEST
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
            for request, asked in zip(given, theirs):
                if isinstance(request, Transfer) and asked is not NO_REQUEST and not asked:
                    (<Transfer>request).end()
            raise
        if index == UNDEFINED:
            return is_running or not decided
        request, theirs[index] = given[index], NO_REQUEST
        if isinstance(request, Transfer):
            (<Transfer>request).status = status
            (<Transfer>request).arrive()
            if not (<Transfer>request).poll(False):  # only a descriptor has come
                is_running = True
                continue
        elif request:
            MpiRequest.Test(request)  # Intel MPI leaves a persistent one with PROC_NULL active
        if isinstance(request, Transfer):
            status = (<Transfer>request).status
        done.append((begin + index, request, status, received))
    return True
