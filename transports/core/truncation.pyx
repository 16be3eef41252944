"""Keeps Open MPI from writing past a receive's buffer when the message is too long.

Its `ob1` layer moves a large message into contiguous memory whole, and only then compares sizes.
It does stop at the end of a type with gaps. So a receive names its bytes as a *shield*: a type that
Open MPI takes for one with gaps. That is slower for many bytes, so a blocking receive of those
matches its message first, and looks at the size.
"""

from convertor.messages.parsing cimport Span, buffer_of

from .handles cimport bytes_in, rank_in, set_handle
from .keeping cimport keeping
from .own cimport run_of

from functools import lru_cache

import mpi4py
import numpy as np
from mpi4py import MPI
from mpi4py.MPI import Comm

from convertor.awareness import is_gpu_aware, open_mpi_layer

from .wire import Owned, as_one

cdef enum:
    # Up to this size a shield costs nothing. At 1 MiB, a transfer within a node takes twice as long.
    SHIELDED_BYTES = 8192
    HIGHEST_TAG = 32767  # that every MPI has

cdef object BYTE = MPI.BYTE, Status = MPI.Status
cdef object mprobe = Comm.Mprobe, mrecv = MPI.Message.Recv
cdef object SELF = MPI.COMM_SELF, MpiRequest = MPI.Request
cdef tuple INTEGERS = (int, np.integer)
cdef int is_faulty = -1, reads_devices = -1  # not known until MPI has started
cdef object SINK = bytearray(1)  # for a message that is dropped. Open MPI overruns any empty type.


cpdef bint overruns() except -1:
    global is_faulty
    if is_faulty < 0:
        is_faulty = open_mpi_layer() == "ob1"
    return is_faulty


def new_shield(offset, nbytes):
    """A run of bytes, which Open MPI takes for gapped since its member does not begin at 0."""
    item, count = (BYTE, nbytes) if nbytes < 2**31 else (as_one("BYTE", nbytes), 1)
    member = item.Create_hindexed([count], [1])
    whole = member.Create_hindexed([1], [offset - 1])
    member.Free()
    return Owned(whole.Commit())


cdef object shield = lru_cache(maxsize=256)(new_shield)
cdef list small_shields = [None] * (SHIELDED_BYTES + 1)  # at offset 0, without the cache's cost


cdef under_shield(message, Span run):
    if run.start or run.nbytes > SHIELDED_BYTES:
        datatype = shield(run.start, run.nbytes)
    elif (datatype := small_shields[run.nbytes]) is None:
        datatype = small_shields[run.nbytes] = new_shield(0, run.nbytes)
    return buffer_of(message), 1, datatype


cdef inline bint is_on_device(Argument argument) noexcept:
    return argument is not None and argument.buffer.device is not None


cdef inline bint takes_shield(Span run, Argument argument) noexcept:
    return 0 < run.nbytes <= SHIELDED_BYTES and not is_on_device(argument)


cdef inline Span run_in(Argument argument, message) except *:
    """`run_of` an argument's `spec`."""
    if argument.count is None:
        return Span(0, argument.nbytes)
    if argument.datatype is BYTE and type(argument.count) is int:
        return Span(0, argument.count)
    return run_of(message, True)


cdef shielded(message, Argument argument, int64_t *room=NULL):
    """What mpi4py is given for a receive into `message`, which is its own or that of `argument`.

    For a blocking receive, `room` becomes the size for `receive_matched`, or else stays as it is.
    """
    if not overruns():
        return message
    cdef Span run = run_of(message, True) if argument is None else run_in(argument, message)
    if run.nbytes < 0:
        return message
    if takes_shield(run, argument):
        return under_shield(message, run)
    if room:
        room[0] = run.nbytes
    elif run.nbytes == 0:
        return SINK, 1, shield(0, 1)
    elif argument is not None and argument.staged and not is_on_device(argument):
        return under_shield(message, run)
    return message


cdef replaced_in_place(message, Argument argument, bint blocks):
    """`shielded` for a message that is also sent. None if a call that `blocks` needs a probe."""
    cdef int64_t room = -1
    if not overruns() or not (blocks or run_of(message, True).nbytes):
        return message
    message = shielded(message, argument, &room if blocks else NULL)
    return message if room < 0 else None


cdef fitting(message, int64_t nbytes):
    """What mpi4py is given for the receive of a matched message of `nbytes`."""
    if overruns() and nbytes > len(SINK) and 0 <= run_of(message, True).nbytes < nbytes:
        return SINK, 1, shield(0, 1)
    return message


cdef receive_matched(comm, message, int64_t room, source, tag, status):
    """A blocking receive into a message of `room` bytes."""
    status = Status() if status is None else status
    matched = mprobe(comm, source, tag, status)
    cdef int64_t nbytes = bytes_in(status)
    mrecv(matched, message if nbytes <= room else fitting(message, nbytes), status)


cdef sendable(comm, message, Argument argument, dest):
    """What mpi4py is given for a send of `message`, which is its own or that of `argument`.

    A CUDA-aware Open MPI 5.0 crashes on contiguous host bytes for a device buffer of the same rank.
    """
    global reads_devices
    if reads_devices < 0:
        reads_devices = overruns() and is_gpu_aware("cuda")
    if not reads_devices or is_on_device(argument) or dest != rank_in(comm):
        return message
    cdef Span run = run_of(message, False)
    return under_shield(message, run) if run.nbytes > 0 else message


cdef object_buffer(buf):
    """The memory that `irecv` receives into, for its argument: memory, a size or None."""
    buf = mpi4py.rc.irecv_bufsz if buf is None else buf
    return MPI.buffer.allocate(buf) if isinstance(buf, INTEGERS) else MPI.buffer(buf)


cpdef receive_object(comm, buf, source, tag):
    """mpi4py's `irecv`, with a shield.

    Its waits unpickle only for a request that its own `irecv` has made. So one of those is made and
    cancelled, and then takes the handle of the shielded receive.
    """
    if not overruns() or source == MPI.PROC_NULL:
        return keeping(Comm.irecv(comm, buf, source, tag))
    cdef int unused = HIGHEST_TAG
    while Comm.Iprobe(SELF, 0, unused):
        unused -= 1
    buffer = object_buffer(buf)
    request = Comm.irecv(SELF, buffer, 0, unused)
    request.Cancel()
    MpiRequest(request).Wait()  # on a copy, so that the request keeps its buffer
    message = (buffer, 1, shield(0, len(buffer))) if len(buffer) else (SINK, 1, shield(0, 1))
    set_handle(request, Comm.Irecv(comm, message, source, tag))
    return keeping(request)
