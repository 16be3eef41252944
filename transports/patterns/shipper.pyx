"""The channel and the instructions of a route whose every step is a `Shipment`."""

cimport cython
from libc.stdint cimport uintptr_t

from convertor.memory.pointer cimport Pointer
from convertor.messages.rows cimport Rows
from convertor.moves.instructions cimport FINISHED, NOT_YET, Instruction, Step

from ..plans.reading cimport Reading
from ..plans.table cimport CURRENT_STREAM
from .asking cimport Asker
from .shipment cimport Shipment, new_shipment

from types import SimpleNamespace

from ..plans.channel import streams_by_device
from ..plans.mpi import started_steps


@cython.final
cdef class Shipper:
    """It stands for a `Channel`, but has no links and no memory. So a rank makes it alone."""

    cdef Asker asker
    cdef object connected, direction
    cdef int tag
    cdef dict streams
    cdef list sends, receives
    cdef Reading own
    cdef Shipment shipment  # of the step that has begun
    cdef object __weakref__
    cdef readonly object setting
    cdef readonly tuple links, transports

    def __init__(self, route, Reading own):
        self.asker = route.asker
        self.connected = route.connected
        self.tag = self.asker.context.new_tag()
        self.direction = route.direction
        self.streams = streams_by_device(set(own.devices), route.choices.stream)
        self.sends = route.departures
        self.receives = route.arrivals
        if self.direction.is_reversed:
            self.sends, self.receives = self.receives, self.sends
        self.own = own
        self.setting = SimpleNamespace(context=self.asker.context, held={}, timelines={})
        self.links = self.transports = ()
        started_steps.messages.add(self)

    def place(self, Reading arrays):
        """The `lower` of a table, for arrays with these strides and overlaps."""
        instructions = [Sending(self, arrays.unowned())], [Receiving(self)]
        return lambda alignment: instructions

    cdef tuple sides(self, list arrays):
        """The sources and the targets among all arrays."""
        ours, results = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
        return (results, ours) if self.direction.is_reversed else (ours, results)

    cdef Shipment packed(self, list arrays, bint overlap, void *stream):
        cdef Shipment shipment = new_shipment(self.asker, self.tag)
        operation, shipment.zeroes_sends = self.direction.combining
        shipment.connected = self.connected
        shipment.streams = self.streams
        if stream != CURRENT_STREAM:  # a compiled caller's
            shipment.streams = {
                device: <uintptr_t>stream if device is not None and device.flat else own
                for device, own in self.streams.items()
            }
        shipment.operation = operation and operation.name
        shipment.sides_overlap = overlap
        shipment.targets_repeat = self.direction.is_reversed or operation is not None
        sources, targets = self.sides(arrays)
        shipment.pack(sources, self.sends, targets, self.receives)
        return shipment

    def are_under_way(self):
        return self.shipment is not None and not self.shipment.has_sent()

    def lines(self):
        """As `Channel.lines`."""
        sources, _ = self.sides(self.own.rows())
        sizes = [(<Rows>each).entry.program.size for each in sources]
        edges = [(each.rank, False, len(each.rows)) for each in self.sends]
        edges += [(each.rank, True, len(each.rows)) for each in self.receives]
        lines = []
        for rank, is_received, rows in sorted(edges) if any(sizes) else ():
            edge = f"the edge {'from' if is_received else 'to'} rank {rank}"
            how = "local" if rank == self.asker.rank else "mpi (a route has links only with via=)"
            pieces = len(sizes) - sizes.count(0)
            lines.append(f"{edge}: {pieces} piece(s), {rows * sum(sizes)} bytes, {how}")
        return lines

    def cancel(self):
        """Nothing, since no stream waits for a peer."""

    def free(self):
        """Nothing, since only a step has memory."""


@cython.final
cdef class Sending(Instruction):
    cdef Shipper shipper
    cdef list arrays  # as `Rows`, where they were when this was made
    cdef bint overlap

    def __cinit__(self, Shipper shipper, Reading arrays):
        self.text = "with the GIL, pack the rows and post their MPI messages"
        self.shipper = shipper
        self.arrays = arrays.rows()
        self.overlap = bool(arrays.overlaps)

    cdef int run(self, Step step) noexcept nogil:
        return self.send(step)

    cdef int send(self, Step step) noexcept with gil:
        cdef list arrays = []
        cdef Py_ssize_t i
        cdef Pointer first
        cdef Rows rows
        try:
            for i, rows in enumerate(self.arrays):
                first = step.firsts[1 + i]
                address = rows.first.address + step.shifts[1 + i]
                arrays.append(rows.at(first.shifted(address - first.address)))
            if self.shipper.shipment is None:  # or else an exception has cut its posting short
                self.shipper.shipment = self.shipper.packed(arrays, self.overlap, step.stream)
            self.shipper.shipment.post()
        except BaseException as error:
            return step.fail(error)
        return FINISHED


@cython.final
cdef class Receiving(Instruction):
    cdef Shipper shipper

    def __cinit__(self, Shipper shipper):
        self.text = "with the GIL, wait for the messages and unpack the rows"
        self.shipper = shipper

    cdef int run(self, Step step) noexcept nogil:
        return self.receive(step)

    cdef int receive(self, Step step) noexcept with gil:
        try:
            self.shipper.shipment.waits = step.blocking
            if not self.shipper.shipment.finish():
                return NOT_YET
        except BaseException as error:
            return step.fail(error)
        self.shipper.shipment = None
        return FINISHED

    cdef abandon(self, arrays):
        shipment, self.shipper.shipment = self.shipper.shipment, None
        if shipment is not None:
            (<Shipment>shipment).abandon(True)
