"""A collective on any messages: pack, call MPI's own, unpack.

Each rank decides for itself, so ranks may differ in contiguity and in memory.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from convertor.messages.parsing cimport buffer_of, item_at, length, named_type, type_of

from ..node.pending cimport progress
from .argument cimport PARTLY, RECEIVE, SEND, Argument, Options, argument_of
from .blocks cimport for_each, in_blocks, is_ambiguous, is_per_rank, w_items
from .call cimport MOST_ARGUMENTS, Call, binds_to, forward, given, replace
from .checked cimport CheckedCall, Signature, recall, remember, sign
from .elements cimport check_computable, check_match
from .forms cimport BLOCK, REDUCTION, REDUCTION_BLOCK, V, W, Form, in_equal_blocks, item_size
from .handles cimport comm_handle, is_inter, rank_in, ranks_in
from .keeping cimport keeping
from .overlap cimport buffers_meet, bytes_meet, derived_types, span, types_meet
from .own cimport in_v_form, is_mpi4pys
from .reductions cimport to_reduce, with_pair_type
from .routines cimport Routine, Words, add_word
from .traits cimport with_sound_types
from .transfer cimport INACTIVE, Transfer, new_transfer

from mpi4py import MPI
from mpi4py.MPI import PROC_NULL, ROOT

from convertor.messages.indices import on_host

from .blocks import AMBIGUOUS
from .neighbours import true_sides
from .request import Prequest, Request

cdef object IN_PLACE = MPI.IN_PLACE, SUM = MPI.SUM, MINLOC = MPI.MINLOC, MAXLOC = MPI.MAXLOC
cdef object MpiRequest = MPI.Request, ABSENT = object()


cpdef enum Completes:
    ON_RETURN
    AT_WAIT
    AFTER_EACH_START
    FOR_EACH_PARTITION
    AT_SYNCHRONIZATION  # of a window
    AT_END  # of a file's split call


def method(row, theirs, list parameters):
    """The method for a row of the `Method` table, from mpi4py's and the names of its parameters."""
    cdef Collective ours = Collective(row, theirs, parameters)

    # With *arguments, Python would build a tuple and a bound method for every call.
    def collective(
        comm, a=ABSENT, b=ABSENT, c=ABSENT, d=ABSENT, e=ABSENT, /, *, stream=None, **keywords
    ):
        cdef Call given = Call(
            [<PyObject *>comm, <PyObject *>a, <PyObject *>b, <PyObject *>c, <PyObject *>d,
             <PyObject *>e], 1, <PyObject *>keywords,
        )
        while given.count < MOST_ARGUMENTS and given.arguments[given.count] != <PyObject *>ABSENT:
            given.count += 1
        return ours.call(comm, &given, stream)

    return collective


@cython.final
cdef class Collective:
    """One method of mpi4py's, and what its row says of it."""

    cdef object theirs, name
    cdef list parameters
    cdef Routine routine  # or None, for the forms that only mpi4py reads
    cdef object sides_key  # under which a communicator keeps its `true_sides`, if MPI may swap them
    cdef object with_displacements  # the method that can then place the blocks
    cdef Form send, recv
    cdef Completes completes
    cdef bint rooted, one_buffer, neighbours, reduces, scatters, gathers, exclusive, reads_devices
    cdef bint needs_one_type, compares_addresses, is_remembered
    cdef str recent_key  # under which a communicator keeps its recent calls
    cdef Py_ssize_t root_at, op_at, counts_at  # among the parameters

    def __init__(self, row, theirs, list parameters):
        self.theirs, self.send, self.recv = theirs, row.send, row.recv
        self.completes, self.rooted = row.completes, row.rooted
        self.root_at, self.op_at, self.counts_at = [
            parameters.index(each) if each in parameters else -1
            for each in ("root", "op", "recvcounts")
        ]
        name = row.name.lower()
        self.one_buffer, self.neighbours = "buf" in parameters, "neighbor" in name
        self.name, self.parameters = row.name, parameters
        if not ({V, W} & {row.send, row.recv} or self.counts_at >= 0 or name.endswith("_init")):
            self.routine = Routine(theirs)
        if "neighbor_alltoall" in name:
            self.sides_key, self.with_displacements = f"_sides_in_{name}", theirs
            if self.recv == BLOCK:  # the v form swaps alike
                v_form = row.name.replace("alltoall", "alltoallv")
                self.with_displacements = getattr(MPI.Topocomm, v_form)
        self.is_remembered = self.completes == ON_RETURN and self.counts_at < 0
        self.recent_key = f"_recent_{name}"
        self.reduces = self.recv == REDUCTION
        self.scatters = self.rooted and (self.send == BLOCK or self.send == V)
        self.gathers = "gather" in name and not self.neighbours
        self.exclusive = "exscan" in name
        # Intel MPI 2021.19 gathers wrong bytes, or overruns, if the two sides' types differ in size.
        self.needs_one_type = name == "allgather" and MPI.get_vendor()[0] == "Intel MPI"
        self.reads_devices = self.completes == ON_RETURN
        # Open MPI's manual excludes device memory from nonblocking collectives. It reduces there
        # only with a component that some builds lack, and that copies to the host as we do.
        if MPI.get_vendor()[0] == "Open MPI":
            self.reads_devices &= not self.reduces
            self.compares_addresses = self.completes != ON_RETURN and not self.neighbours
        else:
            self.reads_devices |= not self.reduces

    cdef call(self, comm, Call *call, stream):
        cdef Options options = type(comm)._options
        sendbuf = given(call, 1, "buf" if self.one_buffer else "sendbuf")
        recvbuf = sendbuf if self.one_buffer else given(call, 2, "recvbuf")
        op = given(call, self.op_at, "op", SUM) if self.reduces else None
        root = given(call, self.root_at, "root", 0) if self.rooted else None
        cdef Signature signature
        cdef CheckedCall checked = None
        cdef list recent = None
        if self.is_remembered and stream is None and sign(
            &signature, options, root, op, sendbuf, self.has_ranks(comm, self.send, sendbuf, 1),
            recvbuf, self.has_ranks(comm, self.recv, recvbuf, 0), self.one_buffer,
        ):
            if (recent := (<dict>comm.__dict__).get(self.recent_key)) is None:
                recent = comm.__dict__[self.recent_key] = []
            checked = recall(recent, &signature)
        if checked is None:
            checked = self.check(comm, call, options, sendbuf, recvbuf, root, op, stream)

        sendbuf = sendbuf if checked.sendbuf is None else checked.sendbuf
        recvbuf = recvbuf if checked.recvbuf is None else checked.recvbuf
        if checked.send is not None and self.completes != AFTER_EACH_START:
            checked.send.pack()
        if checked.recv is not None and self.completes != AFTER_EACH_START:
            checked.recv.pack()
        cdef Words words
        cdef bint is_valid = binds_to(call, self.parameters, 2 if self.one_buffer else 3)
        if not (is_valid and checked.encode(&words, sendbuf, recvbuf, op)):
            result = self.call_theirs(call, checked, sendbuf, recvbuf)
        else:
            if self.rooted:
                add_word(&words, <int>root)
            add_word(&words, comm_handle(comm))
            if self.completes == ON_RETURN:
                result = self.routine.run(&words)
            else:
                kept = buffer_of(sendbuf), buffer_of(recvbuf)
                result = self.routine.start(&words, MpiRequest, kept)
        result = self.completed(result, checked.send, checked.recv)
        if recent is not None:
            remember(recent, checked, &signature, op)
        elif self.reduces and not (result is None or isinstance(result, Transfer)):
            result._messages = sendbuf, recvbuf
        return result

    cdef call_theirs(self, Call *call, CheckedCall checked, sendbuf, recvbuf):
        if self.one_buffer:
            replace(call, 1, "buf", sendbuf if checked.sends else recvbuf)
        else:
            replace(call, 1, "sendbuf", sendbuf)
            replace(call, 2, "recvbuf", recvbuf)
        return forward(call, checked.theirs)

    cdef bint has_ranks(self, comm, Form form, message, int side) except -1:
        """Whether a side is a list with a message for each rank."""
        if (form != V and form != W) or length(message) < 0:
            return False
        return is_per_rank(message, form == W, self.peers(comm, form, side))

    cdef CheckedCall check(
        self, comm, Call *call, Options options, sendbuf, recvbuf, root, op, stream
    ):
        """Raise all that can be wrong with a call, and choose what mpi4py is given."""
        cdef CheckedCall checked = CheckedCall.__new__(CheckedCall)
        given_send, given_recv = sendbuf, recvbuf
        if op is MINLOC or op is MAXLOC:
            sendbuf, recvbuf = with_pair_type(sendbuf), with_pair_type(recvbuf)
        cdef bint sends = True, receives = True
        if self.rooted:
            sends, receives = self.roles(comm, root)
            if is_in_place(sendbuf if self.scatters else recvbuf) and not self.one_buffer:
                if sends if self.scatters else receives:
                    side = "sendbuf" if self.scatters else "recvbuf"
                    raise TypeError(f"{self.name} needs a {side} on its root, which is this rank")
        cdef bint in_place = sends and not self.one_buffer and is_in_place(sendbuf)
        cdef bint stays = receives and is_in_place(recvbuf)
        sends, receives = sends and not in_place, receives and not stays
        cdef Form form = REDUCTION_BLOCK if in_place and self.send == REDUCTION_BLOCK else self.recv

        cdef bint packs = sends and not self.is_own(comm, options, self.send, sendbuf, 1, op)
        cdef bint unpacks = receives and not self.is_own(comm, options, form, recvbuf, 0, op)
        if sends and receives and form != W and (self.reduces or not is_inter(comm)):
            check_match(sendbuf, recvbuf, "sendbuf and recvbuf", self.reduces)
        if self.reduces:  # mpi4py wants one type for its two sides
            packs, unpacks = sends and (packs or unpacks), receives and (packs or unpacks)
        cdef bint retypes = self.needs_one_type and sends and may_retype(comm, sendbuf, recvbuf)
        packs, unpacks = packs or retypes, unpacks or retypes

        cdef Argument send = None, recv = None
        # MPI skips the end of a short block, and the block of a missing neighbour.
        cdef int use = RECEIVE | (SEND if in_place else 0 if self.reduces else PARTLY)
        if packs:
            send = self.argument(comm, options, self.send, sendbuf, SEND, stream, op)
        if unpacks:
            recv = self.argument(comm, options, form, recvbuf, use, stream, op)
            if self.exclusive and rank_in(comm) == 0:
                recv.blocks = []  # it gets no result
        if sends and receives and buffers_meet(sendbuf, send, recvbuf, recv):
            checked.is_bound = True
            if not derived_types(sendbuf, send, recvbuf, recv):
                # Each begins at its own first block. Open MPI may take one address for IN_PLACE.
                send = send or self.argument(comm, options, self.send, sendbuf, SEND, stream, op)
                recv = recv or self.argument(comm, options, form, recvbuf, use, stream, op)
                if bytes_meet(send, recv):
                    send.place(options, False, True)
            elif self.takes_for_in_place(sendbuf, send, recvbuf, recv) or types_meet(
                sendbuf, send, recvbuf, recv, self.send, form, self.peers(comm, self.send, 1),
                self.peers(comm, form, 0),
            ):
                send = self.argument(comm, options, self.send, sendbuf, SEND, stream, op)
                if not send.staged:
                    send.place(options, False, True)
                if self.reduces:
                    recv = self.argument(comm, options, form, recvbuf, use, stream, op)
        if self.gathers and sends and receives and not is_inter(comm):
            # MPI may pass the rest of a short block on to other ranks, where a mark means nothing.
            if self.room(comm, options, sendbuf, recvbuf, send, recv) and unpacks:
                recv = self.argument(comm, options, form, recvbuf, RECEIVE | SEND, stream, op)
        if self.counts_at >= 0:
            counts = given(call, self.counts_at, "recvcounts")
            checked.counts = in_units(counts, send or recv, recvbuf)
            replace(call, self.counts_at, "recvcounts", checked.counts)
        if retypes and send.nbytes % recv.unit.size == 0 and send.count is None:
            send.count, send.datatype = send.nbytes // recv.unit.size, recv.unit.datatype
        sendbuf = with_sound_types(sendbuf) if send is None else send.spec()
        recvbuf = with_sound_types(recvbuf) if recv is None else recv.spec()
        if in_place and (recv is not None or length(sendbuf) > 0):
            sendbuf = IN_PLACE  # a list's count and type might not match
        checked.theirs = self.theirs
        if self.sides_key is not None and not in_place and (sides := self.true_sides(comm)):
            sendbuf, recvbuf = self.unswapped(sendbuf, recvbuf, sides)
            checked.theirs = self.with_displacements
            checked.is_bound |= send is None or recv is None  # whose array is in those
        elif self.routine is not None and self.routine.function != NULL:
            is_usual = not in_place or (receives and not self.neighbours)
            if is_usual and not (stays or is_inter(comm)):
                checked.blocks[0] = self.peers(comm, self.send, 1)
                checked.blocks[1] = self.peers(comm, form, 0)
        checked.has_one_buffer, checked.reduces = self.one_buffer, self.reduces
        checked.send, checked.recv = send, recv
        checked.sends, checked.receives, checked.is_in_place = sends, receives, in_place
        checked.sendbuf = None if sendbuf is given_send else sendbuf
        checked.recvbuf = None if recvbuf is given_recv else recvbuf
        return checked

    cdef bint takes_for_in_place(self, sendbuf, Argument send, recvbuf, Argument recv) except -1:
        """Whether Open MPI would ignore the send's types, since both sides name one address."""
        if not self.compares_addresses:
            return False
        return 0 != span(sendbuf, send).start == span(recvbuf, recv).start

    cdef list true_sides(self, comm):
        if (sides := comm.__dict__.get(self.sides_key)) is None:
            sides = comm.__dict__[self.sides_key] = true_sides(comm, self.name)
        return sides

    cdef tuple unswapped(self, sendbuf, recvbuf, list sides):
        """mpi4py's messages, where MPI would put the received blocks on these `sides`."""
        if self.recv == W:
            buffer, counts, displacements, types = w_items(recvbuf, len(sides))
            types = [types[side] for side in sides]
        else:
            buffer, counts, displacements, types = in_v_form(recvbuf, self.recv, len(sides))
        counts = [counts[side] for side in sides]
        recvbuf = buffer, counts, [displacements[side] for side in sides], types
        return in_v_form(sendbuf, BLOCK, len(sides)) if self.recv == BLOCK else sendbuf, recvbuf

    cdef (bint, bint) roles(self, comm, root) except *:
        """Whether MPI looks at the send side and at the receive side of this rank."""
        cdef bint inter = is_inter(comm)
        cdef bint is_root = root == (ROOT if inter else rank_in(comm))
        cdef bint is_member = not (inter and (is_root or root == PROC_NULL))
        if self.one_buffer:
            return is_root, is_member and not is_root
        return (is_root, is_member) if self.scatters else (is_member, is_root)

    cdef Py_ssize_t peers(self, comm, Form form, int side) except -1:
        """The number of blocks in a form, on the receive side 0 or the send side 1."""
        if form == REDUCTION_BLOCK:
            return ranks_in(comm)
        if form != BLOCK and form != V and form != W:
            return 1
        if self.neighbours:
            return neighbours_of(comm)[side]
        return comm.Get_remote_size() if is_inter(comm) else ranks_in(comm)

    cdef bint is_own(self, comm, Options options, Form form, message, int side, op) except -1:
        if not isinstance(message, (list, tuple)):
            return is_mpi4pys(message, options.order)
        if self.reduces:
            check_computable(message, op)
        return is_mpi4pys(message, options.order, form, self.peers(comm, form, side))

    cdef Argument argument(self, comm, Options options, Form form, message, int use, stream, op):
        cdef Py_ssize_t peers = self.peers(comm, form, use == SEND)
        cdef bint direct = self.reads_devices
        if self.reduces:
            return to_reduce(message, options, direct, use, stream, peers, op, True)
        if form != V and form != W:
            return in_equal_blocks(message, options, direct, use, stream, peers)
        absent = neighbours_of(comm)[2] if self.neighbours and use != SEND else ()
        return in_blocks(form == W, message, options, direct, use, stream, peers, absent)

    cdef int64_t room(
        self, comm, Options options, sendbuf, recvbuf, Argument send, Argument recv
    ) except -1:
        """The bytes that this rank's own message leaves free in its block of a gather."""
        cdef bint doubtful = self.recv == V and is_ambiguous(recvbuf, ranks_in(comm))
        if (recv is None and not doubtful) or (length(sendbuf) > 0 and sendbuf[0] is MPI.BOTTOM):
            return 0
        if recv is None:
            recv = self.argument(comm, options, V, recvbuf, RECEIVE, None, None)
        if send is None:
            send = argument_of(sendbuf, options.order, SEND, None, None)
        cdef int64_t block = recv.block_bytes or recv.nbytes
        if self.recv == V:
            block = recv.count[rank_in(comm)] * recv.unit.size
        if send.nbytes > block:
            hint = f". {AMBIGUOUS}" if doubtful else ""
            raise ValueError(f"sendbuf has {send.nbytes} bytes, but its block only {block}{hint}")
        return block - send.nbytes

    cdef completed(self, result, Argument send, Argument recv):
        cdef Transfer transfer
        if self.completes == ON_RETURN:
            if recv is not None:
                recv.deliver(recv.nbytes)
            return progress(True)
        if send is None and recv is None:
            progress(False)
            return keeping(result)
        if self.completes == AFTER_EACH_START:
            transfer = new_transfer(Prequest, result, send, recv, False)
            transfer.state, transfer.persistent = INACTIVE, True
            return transfer
        if recv is not None and (recv.staged or (send is not None and send.staged)):
            return new_transfer(Request, result, send, recv, False)
        return keeping(result)


cdef bint may_retype(comm, sendbuf, recvbuf) except -1:
    """Whether the two sides may differ in type. Between groups that is meant, and does no harm."""
    dtype = getattr(sendbuf, "dtype", None)
    is_same = dtype is not None and dtype is getattr(recvbuf, "dtype", None)
    return not (is_same or is_inter(comm))


cdef tuple neighbours_of(comm):
    """The numbers of sources and of destinations, and the places of the sources that are absent."""
    found = comm.__dict__.get("_neighbours")
    if found is None:  # asking MPI takes longer than a small collective
        sources, destinations = comm.inoutedges
        absent = tuple([i for i, source in enumerate(sources) if source == PROC_NULL])
        found = comm._neighbours = len(sources), len(destinations), absent
    return found


cdef in_units(counts, Argument argument, message):
    """The `recvcounts` of a `Reduce_scatter`, on the host and in the type that MPI is given."""
    counts = on_host(counts, "recvcounts")
    if counts is None or argument is None or not argument.count:
        return counts
    named = named_type(message)
    size = item_size(argument) if named is None else type_of(named).size
    units = max(1, size // argument.datatype.size)
    return [count * units for count in for_each("recvcounts", counts, len(counts), False)]


cpdef bint is_in_place(message) except -1:
    if isinstance(message, (list, tuple)):  # as C codes write it, with a count and a type
        return length(message) > 0 and item_at(message, 0) is IN_PLACE
    return message is None or message is IN_PLACE  # mpi4py takes either
