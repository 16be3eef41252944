"""MPI's calls that test requests, for our operations too, which they drive."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from mpi4py import MPI

from .progress import Operation, step, until

Statuses = list[MPI.Status] | None


def wait(request: MPI.Request, status: MPI.Status) -> bool:
    # Not `Get_status`, after which MPICH 5.0 has lost the status of a persistent request.
    return bool(until(partial(MPI.Request.Test, request, status)))


def test(request: Any, status: MPI.Status) -> bool:
    if not isinstance(request, Operation):
        step()
    return bool(request.Test(status))


def testall(requests: Sequence[Any], statuses: Statuses) -> bool:
    step()
    ours, theirs = [], requests
    if _has_operations(requests):
        ours = [(i, each) for i, each in enumerate(requests) if isinstance(each, Operation)]
        if any(each.active and not each.done for _, each in ours):
            return False
        theirs = [MPI.Request() if isinstance(each, Operation) else each for each in requests]
    statuses = _enough(statuses, requests)
    try:
        if not MPI.Request.Testall(theirs, statuses):
            return False
    except MPI.Exception:
        for i, _ in ours:
            statuses[i].error = MPI.ERR_PENDING
        for request, status in zip(theirs, statuses, strict=False):
            if request and status.error not in (MPI.SUCCESS, MPI.ERR_PENDING):
                with suppress(MPI.Exception):  # MPICH has reported it, but left it active
                    request.Test()
        raise
    if not ours:
        return True
    for status in statuses:
        status.error = MPI.SUCCESS
    return _complete_each([each for _, each in ours], [statuses[i] for i, _ in ours])


def testany(requests: Sequence[Any], status: MPI.Status) -> tuple[int, bool]:
    step()
    theirs, none_active = list(requests), True
    for index, request in enumerate(requests):
        if isinstance(request, Operation):
            if request.active and request.done:
                return index, request.Test(status)
            theirs[index], none_active = MPI.Request(), none_active and not request.active
    index, decided = MPI.Request.Testany(theirs, status)
    return index, decided and (none_active or index != MPI.UNDEFINED)


def _has_operations(requests: Sequence[Any]) -> bool:
    return any(issubclass(kind, Operation) for kind in set(map(type, requests)))


def _enough(statuses: Statuses, requests: Sequence[Any]) -> list[MPI.Status]:
    statuses = [] if statuses is None else statuses
    statuses += [MPI.Status() for _ in requests[len(statuses) :]]
    return statuses


def _complete_each(requests: Sequence[Any], statuses: list[MPI.Status]) -> bool:
    failure = None
    for request, status in zip(requests, statuses, strict=False):
        try:
            request.Test(status)
            status.error = MPI.SUCCESS
        except Exception as error:
            is_mpis, failure = isinstance(error, MPI.Exception), failure or error
            status.error = error.Get_error_code() if is_mpis else MPI.ERR_OTHER  # type: ignore[attr-defined]
    if failure:
        raise MPI.Exception(MPI.ERR_IN_STATUS) from failure
    return True
