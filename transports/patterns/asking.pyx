"""Finds the plan that all ranks ask for among those that are remembered, or else has it made."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject

from ..plans.keys cimport add_arrays, add_value
from ..plans.plan cimport Exchange
from ..plans.remembered cimport Entry
from ..plans.table cimport Table

from mpi4py import MPI

from ..connected.communicator import connect
from ..core.argument import Options
from ..node.context import Context
from ..node.keyvals import keyval
from ..plans.public import Plan, untraced
from ..wrapped.communicator import Communicator, wrap

cdef object PLAIN = Options(None, None), Intracomm = MPI.Intracomm
cdef object attribute = None  # the key of a communicator's `Asker`
cdef tuple NO_ARGUMENTS = ()


@cython.final
cdef class Asker:
    """What the patterns of one communicator share."""

    def __init__(self, context):
        self.context = context
        self.comm = context.comm
        self.handle = context.comm.handle
        self.rank = context.rank
        self.size = context.size
        self.dispatchers = context.dispatchers
        self.entries = Entries()

    cdef wait_for_dispatched(self):
        if self.dispatchers:
            self.context.wait_for_dispatched()

    cdef plan(self, tuple source, tuple values, arrays, Reading reading, stream, make, call):
        """The plan for a call with some `values` and `arrays`, which are nested in any lists.

        It is made from the plan whose key is the `source`, or from none. If that is new to any
        rank, its table is `make(call, context, reading)`. Only that checks the arguments, so the
        `reading` of the arrays, which is made here unless it is given, may be None.
        """
        cdef bytearray encoded = bytearray()
        cdef list found = []
        cdef Entry entry
        cdef Table table
        key = None
        self.wait_for_dispatched()
        try:
            add_arrays(encoded, arrays, found)
            if reading is None:
                reading = Reading(tuple(found), None, True)
            add_value(encoded, values)
            encoded += reading.shapes
            own = bytes(encoded), reading.overlaps, source and source[0]
            key = own, reading.dtypes, reading.devices, source, type(stream), stream
        except Exception:
            pass
        if (agreed := self.entries.agreed(self.comm, key, reading)) is not None:
            entry, table = agreed
        else:
            self.entries.make_way()
            table = untraced(make)(call, self.context, reading)
            table.key = None if source is NO_KEY else key
            table.held[None] = table.held.get(None, 0) + len(encoded)
            entry = self.entries.add(table)
        cdef Exchange plan = (<PyTypeObject *>Exchange).tp_new(Plan, <PyObject *>NO_ARGUMENTS, NULL)
        plan._prepare(table)
        plan._given = tuple(found)
        if table.arrays.are_named:  # it keeps none of them, but `apply` needs their framework
            plan._given = tuple(table.arrays.own.frameworks.values())[:1] * len(found)
        plan._asker = self
        plan.entry = entry
        return plan


cdef tuple NO_KEY = (None,)


cpdef Asker asker_of(comm):
    """The first call on a communicator is collective."""
    global attribute
    if not isinstance(comm, Intracomm):
        raise TypeError(f"comm must be an intracommunicator, got {type(comm).__name__}")
    if not comm:
        raise MPI.Exception(MPI.ERR_COMM)
    if attribute is None:
        attribute = keyval(MPI.Comm, Asker)
    if (asker := comm.Get_attr(attribute)) is None:
        comm.Set_attr(attribute, asker := Asker(Context.of(comm)))
    return asker


cpdef options_of(comm):
    return comm._options if isinstance(comm, Communicator) else PLAIN


cpdef connected(Asker asker, options):
    """A connected duplicate of the communicator. The first call is collective."""
    owned = asker.context.owned
    if id(asker) not in owned:
        owned[id(asker)] = connect(asker.comm)
    comm = owned[id(asker)]
    return comm if options.gpu_aware is None else wrap(comm, gpu_aware=options.gpu_aware)


def ask_pattern(comm, geometry, tuple values, arrays, stream, via, make):
    """The plan of a pattern. `make` gets its arguments, and its communicator's options."""
    cdef Asker asker = asker_of(comm)
    options = options_of(comm)
    call = geometry, values, arrays, options, stream, via
    all_values = geometry.__name__, values, via, options.gpu_aware
    return asker.plan(None, all_values, arrays, None, stream, make, call)


def ask_plan(Exchange plan, tuple values, arrays, make):
    """A plan that is made from that of a pattern, on other `arrays` or on None for the same.

    `make` is called with that plan, and the arguments.
    """
    cdef tuple source = plan._table.key or NO_KEY
    cdef Reading reading = plan._table.arrays.own if arrays is None else None
    call = plan, values, arrays
    arrays = plan._given if arrays is None else arrays
    return (<Asker>plan._asker).plan(source, values, arrays, reading, None, make, call)
