"""mpi4py's whole interface of requests, and waits under signals. One rank sends to itself."""

import random
import signal
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from tests.support.intel import stays_active
from tests.support.places import HOST_AND_DEVICE, get, put
from transports import Prequest, Request
from transports.core import waits
from transports.core.transfer import count_abandoned

everywhere = pytest.mark.parametrize("place", HOST_AND_DEVICE)


@pytest.fixture(params=["wrap", "connect", "connect-pipelined"])
def comm(request, monkeypatch):
    monkeypatch.setenv("CONVERTOR_EAGER_BYTES", "256")
    monkeypatch.setenv("CONVERTOR_SAME_NODE", str(int(request.param == "connect")))
    is_wrap = request.param == "wrap"
    comm = transports.wrap(MPI.COMM_SELF.Dup()) if is_wrap else transports.connect(MPI.COMM_SELF)
    yield comm
    comm.Barrier()
    assert not count_abandoned()
    comm.Free()


def test_every_name_of_mpi4pys_is_there():
    for ours, theirs in (Request, MPI.Request), (Prequest, MPI.Prequest):
        assert not {name for name in dir(theirs) if name[0] != "_"} - set(dir(ours))


def test_null_requests():
    null, status = Request(), MPI.Status()
    status.tag = 5
    assert not null and null == MPI.REQUEST_NULL == Prequest() and Request(null) is null
    assert null.Wait(status) and status.tag == MPI.ANY_TAG and null.Get_status()
    assert null.test() == (True, None) and null.handle == MPI.REQUEST_NULL.handle
    assert Request.waitall([null]) == [None] and Request.waitsome([null]) == (None, None)
    assert Request.Get_status_any([null]) == Request.Testany([null]) == (MPI.UNDEFINED, True)
    assert Request.Get_status_some([null, MPI.Request()]) is None
    null.free()


@everywhere
def test_get_status_puts_the_bytes_in_place_and_leaves_requests_active(comm, place):
    array, status, statuses = put(np.zeros((3, 2)), place), MPI.Status(), []
    requests = [comm.Irecv(array[:, 1], 0, 4), comm.Irecv(np.zeros(1), 0, 5)]
    assert not requests[0].Get_status() and Request.Get_status_some(requests) == []
    assert Request.get_status_any(requests) == (MPI.UNDEFINED, False)
    comm.Send(np.ones(2), 0, 4)
    assert requests[0].get_status(status) and get(array)[:, 1].tolist() == [1, 1, 0]
    assert (status.tag, status.Get_count(MPI.DOUBLE)) == (4, 2)
    assert Request.Get_status_any(requests) == (0, True) and not Request.Get_status_all(requests)
    comm.Send(np.ones(1), 0, 5)
    assert Request.Get_status_some(requests, statuses) == [0, 1] and all(requests)
    assert [each.tag for each in statuses] == [4, 5] and Request.get_status_all(requests)
    convertor.unpack(np.full(3, 7.0), array[:, 1])
    assert Request.Waitsome(requests, statuses := []) == [0, 1]
    assert [each.tag for each in statuses] == [4, 5] and (get(array)[:, 1] == 7).all()


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("waitall", [None, "text"]),
        ("testall", (True, [None, "text"])),
        ("waitsome", ([0, 1], [None, "text"])),
        ("testsome", ([0, 1], [None, "text"])),
        ("waitany", (0, None)),
        ("testany", (0, True, None)),
    ],
)
def test_lower_case_methods_return_objects(comm, name, wanted):
    array = np.zeros(4)
    requests = [comm.Irecv(array[::2], 0, 1), comm.irecv(source=0, tag=2)]
    comm.Send(np.ones(2), 0, 1), comm.send("text", 0, 2)
    assert getattr(Request, name)(requests) == wanted and array[::2].all()
    assert "any" not in name or Request.waitany(requests) == (1, "text")


@pytest.mark.parametrize("name", ["Waitall", "Testall", "Waitsome", "Get_status_all", "waitall"])
@pytest.mark.parametrize("length", [1, 2, 3])
def test_statuses_may_be_a_tuple(comm, name, length):
    requests = comm.Irecv(np.zeros(4)[::2], 0, 1), comm.Irecv(np.zeros(2), 0, 2)
    comm.Send(np.ones(2), 0, 1), comm.Send(np.ones(2), 0, 2)
    statuses = tuple(MPI.Status() for _ in range(length))
    assert getattr(Request, name)(requests, statuses)
    assert [status.tag for status in statuses] == [1, 2, MPI.ANY_TAG][:length]
    Request.Waitall(requests)


@everywhere
@pytest.mark.parametrize("rows", [0, 1, 3, 500])
def test_mpi4py_takes_every_send_and_no_class_depends_on_a_size(comm, place, rows):
    source, target = put(np.ones((500, 600)), place), put(np.zeros((500, 600)), place)
    for cut in lambda a: convertor.take(a, np.arange(rows)), lambda a: a[: rows + 2, :300]:
        receive, send = comm.Irecv(cut(target), 0), comm.Issend(cut(source), 0)
        assert isinstance(receive, Request) and MPI.Request.Waitall([send]) and not send
        receive.Wait()
    assert get(target)[: rows + 2, :300].all()


def test_a_freed_send_is_null_and_keeps_its_bytes(comm):
    send, received = comm.Isend(np.ones(2 * 10**5)[::2], 0), np.zeros(10**5)
    send.Free()
    assert not send and send == MPI.REQUEST_NULL and MPI.Request.Testall([send])
    del send
    comm.Isend(np.full(2 * 10**5, 2.0)[::2], 0)  # it would reuse a buffer that was given back
    for value in 1, 2:
        comm.Recv(received, 0)
        assert (received == value).all()


def test_waitsome_ends_with_a_persistent_request_to_nobody(comm):
    requests = [comm.Recv_init(np.zeros(4), 0), comm.Send_init(np.ones(4), 0)]
    requests.append(comm.Send_init(np.ones(4), MPI.PROC_NULL))
    Prequest.Startall(requests)
    found = [Prequest.Waitsome(requests) for _ in range(4)]
    assert found[0][:2] == [0, 1]
    assert found[-1] == ([2] if stays_active(comm) else None)


@pytest.mark.parametrize("complete", [Request.Waitall, Request.Testall])
def test_statuses_say_which_requests_were_cancelled(comm, complete):
    requests = [comm.Irecv(np.zeros(4)), comm.Irecv(np.zeros(4)[::2])]
    for request in requests:
        request.Cancel()
    assert complete(requests, statuses := [])
    assert [status.Is_cancelled() for status in statuses] == [True, True]


def test_an_error_loses_no_earlier_index(comm):
    array = np.zeros((2, 3))
    requests = [comm.Irecv(np.zeros(2), 0, 0), *(comm.Irecv(array[:, i], 0, i) for i in (1, 2))]
    for tag, length in enumerate([2, 2, 3]):
        with suppress(MPI.Exception):  # a send to oneself may learn of the truncation
            comm.Send(np.ones(length), 0, tag)
    try:
        found = Request.Waitsome(requests, statuses := [])
    except MPI.Exception:
        found = Request.Waitsome(requests, statuses := [])
    assert found[:2] == [0, 1] == [status.tag for status in statuses[:2]] and array[:, 1].all()


class Timeout(Exception):
    pass


class Alarm:
    """Raises at a random moment within some microseconds, once."""

    armed, raised = False, 0

    def ring(self, *_):
        if self.armed:
            self.armed, self.raised = False, self.raised + 1
            raise Timeout

    def set(self, microseconds):
        self.armed = True
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-6 * microseconds))


@contextmanager
def alarms():
    alarm = Alarm()
    before, left = signal.signal(signal.SIGALRM, alarm.ring), signal.getitimer(signal.ITIMER_REAL)
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None  # it may ring in a finaliser
    try:
        yield alarm
    finally:
        alarm.armed, sys.unraisablehook = False, hook
        signal.setitimer(signal.ITIMER_REAL, *left)
        signal.signal(signal.SIGALRM, before)
    assert alarm.raised, "no alarm came in time, so this showed nothing"


@pytest.mark.parametrize("op", [None, "sum"])
@pytest.mark.parametrize("how", ["Wait", "Waitall", "Recv"])
def test_an_alarm_loses_no_message_and_adds_none_twice(comm, how, op):
    with alarms() as alarm:
        for _ in range(1000):
            array = np.ones(8000)
            request = None if how == "Recv" else comm.Irecv(array[::2], 0, op=op)
            send = comm.Isend(np.full(4000, 2.0), 0)
            try:
                alarm.set(100)
                if how == "Recv":
                    comm.Recv(array[::2], 0, op=op)
                else:
                    request.Wait() if how == "Wait" else Request.Waitall([request])
                alarm.armed = False
            except Timeout:
                if request is not None:
                    request.Wait()
                elif any(comm.Iprobe() for _ in range(50)):  # Intel MPI needs several
                    comm.Recv(array[::2], 0, op=op)
            send.Wait()
            assert (array[::2] == (3 if op else 2)).all()


@pytest.mark.parametrize("how", ["Waitany", "Waitsome", "waitany"])
def test_an_alarm_loses_no_index(comm, how):
    wait = getattr(Request, how)
    with alarms() as alarm:
        for _ in range(1000):
            rows, found = np.zeros((6, 500)), []
            requests = [comm.Irecv(row[:: 1 + tag % 2], 0, tag) for tag, row in enumerate(rows)]
            for tag in range(6):
                comm.Send(np.ones(250), 0, tag)
            while len(found) < 6:
                result = []
                try:
                    alarm.set(60)
                    result = wait(requests)
                    alarm.armed = False
                except Timeout:
                    pass
                assert result not in (None, MPI.UNDEFINED, (MPI.UNDEFINED, None))
                found += result if type(result) is list else np.ravel(result)[:1].tolist()
            assert sorted(found) == list(range(6)) and rows[:, 0].all()


@pytest.mark.parametrize("freed", [False, True])
def test_waitsome_looks_at_each_request_a_bounded_number_of_times(comm, monkeypatch, freed):
    looked = []

    def counted(requests, status):
        looked.append(len(requests))
        return MPI.Request.Testany(requests, status)

    monkeypatch.setattr(waits, "test_any", counted)
    rows = np.zeros((4000, 8))
    requests = [comm.Irecv(row[::2], 0) for row in rows]
    requests += [comm.Isend(np.ones(8)[::2], 0) for _ in rows]
    for request in requests[::2] if freed else ():
        request.Free()
    while Request.Waitsome(requests) is not None:
        pass
    assert rows[:, ::2].all() and sum(looked) < 100 * len(requests)
