"""mpi4py's files, taking any message. Device memory is always staged."""

import inspect
import math
import operator
from array import array
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import BYTE, INFO_NULL, MODE_RDONLY
from mpi4py.MPI import File as MpiFile

from convertor import Convertor
from convertor.memory.pointer import host_bytes
from datatypes.coercion import DatatypeLike, as_datatype
from datatypes.layout import Layout, Repeat, segments

from ..core.argument import Argument, Options, Use, argument_of, unpacking
from ..core.collective import Completes
from ..core.forms import ordinary
from ..core.keeping import keeping
from ..core.long_runs import as_vectors
from ..core.own import is_mpi4pys, size_of, with_64_bit_types
from ..core.request import Request
from ..core.traits import LONGS, has_longs, sound_type, with_sound_types
from ..core.transfer import receiving_all
from ..core.wire import mpi_type, unit_of
from ..node import pending
from .file_end import (
    IS_OPEN_MPI,
    has_passed_end,
    is_wrong_past_end,
    passed_end,
    readable_bytes,
    shared_offset,
    view_of,
)
from .methods import Method
from .wrapping import Wrapped, as_kind

# Small enough to be in the cache still when MPI reads it, and to leave room for MPI's own buffers.
FRAGMENT_BYTES = 8 << 20
# The status of a read does not always show where the file has ended.
WRITE, READ = int(Use.SEND), Use.RECEIVE | Use.PARTLY
# MPI lists a derived type's runs, at about 40 bytes each. Short ones also take longer than a copy.
SHORTEST_RUN = 512
WHOLE = [(0, 0, 0)]  # the fragments of a message that mpi4py takes as it is
REFUSED = 2**62  # in place of a number of fragments

# By a file's handle: the argument of the split call that has begun, and what mpi4py was given.
_split: dict[int, tuple[Argument | None, Any]] = {}


class File(Wrapped):
    """The type of every wrapped file, which is also an `MPI.File`."""

    # A duplicate of the communicator of `Open`. MPI does not tell that of any other file.
    _comm: MPI.Intracomm | None = None
    _known_size = 0  # that the file has at least
    _last_write: tuple[int, int] | None = None  # the offset and bytes of a collective one

    @staticmethod
    def Open(
        comm: MPI.Intracomm, filename: Any, amode: int = MODE_RDONLY, info: MPI.Info = INFO_NULL
    ) -> Any:
        """A wrapped file whose ranks agree on the fragments of each blocking collective call.

        It has the options of `comm`, if that is wrapped. All ranks must open it by this call.
        """
        plain = MpiFile.Open(comm, filename, amode, info)
        options = comm._options if isinstance(comm, Wrapped) else Options(None, None)
        file = as_kind(plain, File, options.gpu_aware, options.order)
        file._comm = MPI.Intracomm(comm).Dup()
        return file

    @staticmethod
    def _method(row: Method, theirs: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
        names = names[1:]
        if row.name.endswith("_end"):
            access = _end
        elif row.name.startswith("I"):
            access = _nonblocking
        elif row.completes is not Completes.ON_RETURN or _is_shared(row):
            access = _whole
        else:
            access = _in_fragments

        def method(self: Any, *given: Any, stream: Any = None, **named: Any) -> Any:
            call = dict(zip(names, given, strict=False), **named)
            if len(call) < len(given) + len(named):
                return theirs(self, *given, **named)  # which says what is wrong
            pending.progress(False)
            return access(self, row, theirs, call, stream)

        return method

    @staticmethod
    def _others(base: type) -> Iterator[tuple[str, Callable[..., Any]]]:
        def Set_view(
            self: Any,
            disp: int = 0,
            etype: DatatypeLike = BYTE,
            filetype: "DatatypeLike | None" = None,
            datarep: str = "native",
            info: MPI.Info = INFO_NULL,
        ) -> None:
            """Set the file view. Each type may be mpi4py's, one of `datatypes`, or a dtype."""
            filetype = None if filetype is None else _as_mpi_type(filetype, "filetype")
            theirs(self, disp, _as_mpi_type(etype, "etype"), filetype, datarep, info)
            self._last_write = None

        theirs = base.Set_view  # type: ignore[attr-defined]
        yield "Set_view", Set_view
        # As `MPI.File.Open` under `python -m transports`, it must match the plain call of a peer.
        yield "Open", inspect.getattr_static(base, "Open")
        for name in "Set_size", "Sync":
            yield name, _forgetting_size(getattr(base, name))
        for name in "Close", "free":
            yield name, _closing(getattr(base, name))


def _forgetting_size(theirs: Callable[..., None]) -> Callable[..., None]:
    """A method after which the file may be smaller."""

    @wraps(theirs)
    def method(self: File, *given: Any, **named: Any) -> None:
        self._known_size, self._last_write = 0, None
        theirs(self, *given, **named)

    return method


def _closing(theirs: Callable[..., None]) -> Callable[..., None]:
    @wraps(theirs)
    def close(self: File) -> None:
        theirs(self)
        if self._comm is not None:
            self._comm.free()

    return close


def _as_mpi_type(given: DatatypeLike, name: str) -> MPI.Datatype:
    if isinstance(given, MPI.Datatype):
        return sound_type(given)
    datatype = as_datatype(given, name)
    if datatype.true_lb < 0 or not _ascends(datatype._placed.layout):  # MPI would not notice
        raise ValueError(
            f"{name} must go forwards through the file, which {datatype} does not; reverse or "
            "transpose the message instead"
        )
    return mpi_type(datatype)


def _ascends(layout: Layout) -> bool:
    """Whether no byte lies before one that is packed earlier."""
    if isinstance(layout, Repeat):
        return layout.stride >= layout.child.reach.high - 1 and _ascends(layout.child)
    end = 0
    for offset, length in segments(layout, 0):
        if offset < end - 1:
            return False
        end = offset + length
    return True


def _argument(file: Any, row: Method, call: dict[str, Any], stream: Any) -> Argument | None:
    """That of a call's message, not yet placed; or None, if mpi4py can take the call's `buf`."""
    message, order = call.get("buf"), file._options.order
    if is_mpi4pys(message, order):
        argument, nbytes, are_longs = None, size_of(message), has_longs(message)
        if "buf" in call:
            call["buf"] = with_sound_types(with_64_bit_types(message))
    else:
        argument = argument_of(message, order, READ if row.recv else WRITE, None, stream)
        nbytes, are_longs = argument.nbytes, argument.region._element in LONGS
        unit = unit_of(argument.region._element)
        if not (unit.exists and unit.is_basic) and not (view := view_of(file)).is_native:
            raise TypeError(  # MPICH would crash
                f"MPI converts only one basic type to {view.datarep}, got {argument.region!r}; use "
                'a Convertor with representation="external32", and a native view'
            )
    if are_longs and not view_of(file).is_native:
        if row.send:  # MPI would cut a value that does not fit, where this raises
            whole = Convertor(
                argument.region if argument else ordinary(message), None, "external32"
            )
            whole.pack(bytearray(whole.size))
        return argument  # they are smaller in the file, so their bytes say nothing of its end
    if row.send:
        if IS_OPEN_MPI and "_all" in row.name and nbytes:
            file._last_write = _offset(file, row, call, nbytes), nbytes
        return argument
    offset = _offset(file, row, call, nbytes)
    if offset is None or (readable := readable_bytes(file, offset, nbytes)) == nbytes:
        return argument
    argument = argument or argument_of(ordinary(message), order, READ, None, stream)
    argument.clip(readable)
    return argument


def _offset(file: Any, row: Method, call: dict[str, Any], nbytes: int) -> int | None:
    """Where a call begins in the view. None if that is unknown, or MPI minds the end itself."""
    if "_at" in row.name:
        return operator.index(call.get("offset", 0))
    if not _is_shared(row):
        return int(file.Get_position())
    return shared_offset(file, row.name, nbytes) if is_wrong_past_end(file, row.name) else None


def _is_shared(row: Method) -> bool:
    return "shared" in row.name or "ordered" in row.name


def _is_in_doubt(file: Any, row: Method) -> bool:
    """Whether a read by the shared pointer could not be clipped, and may have invented values."""
    if not (row.recv and _is_shared(row) and is_wrong_past_end(file, row.name)):
        return False
    return has_passed_end(file)


def _packed(argument: Argument, start: int, nbytes: int, row: Method) -> Argument:
    """A fragment that MPI may use, and whose `unpack` then puts a read in place."""
    fragment = argument.fragment(start, nbytes)
    fragment.pack()
    fragment.arrived = fragment.nbytes if row.recv else 0
    return fragment


def _access(file: Any, theirs: Any, call: dict[str, Any], argument: Argument | None) -> None:
    if argument is None:
        theirs(file, **call)
    else:
        unpacking(partial(theirs, file, **call | {"buf": argument.spec()}), argument)


def _whole(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    """A call that must be a single one of MPI's."""
    return _in_one_call(file, row, theirs, call, _argument(file, row, call, stream))


def _in_one_call(
    file: Any, row: Method, theirs: Any, call: dict[str, Any], unplaced: Argument | None
) -> Any:
    argument = None if unplaced is None else _packed(unplaced, 0, unplaced.nbytes, row)
    if row.completes is Completes.ON_RETURN:
        _access(file, theirs, call, argument)
        if _is_in_doubt(file, row):
            raise passed_end(row.name)
        return None
    if argument is not None:
        call["buf"] = argument.spec()
    request = theirs(file, **call)
    if row.completes is Completes.AT_END:
        _split[file.handle] = argument, call["buf"]
        return None
    if row.recv and argument and argument.staged:
        return receiving_all(Request, request, argument)
    return keeping(request)


def _nonblocking(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    """A call that returns a request. Where the MPI would get it wrong, it is complete by then.

    Another rank's read can push `Iread_shared` past the end, where it would never end. MPICH and
    its relatives convert to external32 only in blocking calls.
    """
    if row.name != "Iread_shared" and (IS_OPEN_MPI or view_of(file).is_native):
        return _whole(file, row, theirs, call, stream)
    name = row.name[1:].capitalize().removesuffix("_all")  # a collective would wait for the others
    blocking = row._replace(name=name, completes=Completes.ON_RETURN)
    _whole(
        file, blocking, getattr(MpiFile, name), call | {"status": (done := MPI.Status())}, stream
    )
    request = MPI.Grequest.Start(lambda status: status.Set_elements(BYTE, done.Get_elements(BYTE)))
    request.Complete()
    return keeping(request)


def _end(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> None:
    if file.handle not in _split:
        return _access(file, theirs, call, None)
    argument, call["buf"] = _split[file.handle]
    is_in_doubt = _is_in_doubt(file, row)
    if not (is_in_doubt and IS_OPEN_MPI):  # which would never return, and so keeps the buffer
        try:
            _access(file, theirs, call, argument)
        finally:
            del _split[file.handle]
    if is_in_doubt:
        raise passed_end(row.name)


def _in_fragments(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    """A blocking call at an offset, or at this rank's own file pointer.

    Ranks that cannot agree on a number of collective calls must each make one. So all fragments
    but the last then go by independent calls, unless MPI had better see the whole message.
    """
    is_collective = row.name.endswith("_all")
    comm = file._comm if is_collective and file else None
    try:
        argument = _argument(file, row, call, stream)
        fragments = WHOLE if argument is None else _fragments(file, argument)
        is_cut = is_collective and len(fragments) > 1
        if argument and is_cut and (message := _as_derived(file, argument)):
            argument, fragments, call["buf"] = None, WHOLE, message
    except Exception:
        if comm is not None:
            _allreduce_max(comm, REFUSED)
        raise
    if argument is None and comm is None:
        return theirs(file, **call)
    methods, owed = [theirs] * len(fragments), int(is_collective)  # the collective calls
    if comm is not None:
        if (owed := _allreduce_max(comm, len(fragments))) == REFUSED:
            raise ValueError(f"{row.name} has not begun, since another rank's message was refused")
    elif argument and is_cut:
        if view_of(file).is_interleaved and argument.region._first.device:
            return _in_one_call(file, row, theirs, call, argument)
        methods[:-1] = [getattr(MpiFile, row.name.removesuffix("_all"))] * (len(fragments) - 1)

    status, offset, total = call.get("status"), call.get("offset"), 0
    try:
        for method, (start, nbytes, etypes) in zip(methods, fragments, strict=True):
            owed -= method is theirs
            if etypes and offset is not None:
                call["offset"] = int(offset) + etypes
            if argument is None:
                method(file, **call)
            else:
                _access(file, method, call, _packed(argument, start, nbytes, row))
            total += 0 if status is None else status.Get_elements(BYTE)
    except (ArithmeticError, BufferError, LookupError, MemoryError, TypeError, ValueError):
        if comm is None and start == 0:
            owed = 0  # it is a refusal, which is local
        else:
            owed += method is theirs  # this one has not reached MPI
        raise
    finally:
        for _ in range(owed if is_collective else 0):  # the others would wait for this rank
            theirs(file, **call | {"buf": [bytearray(), BYTE], "status": None})
    if status is not None and len(fragments) > 1:
        status.Set_elements(BYTE, total)


def _as_derived(file: Any, argument: Argument) -> list[Any] | None:
    """A host view of long runs as a message for mpi4py, where a collective call gains by that.

    If ranks interleave in the file, MPI can then join their pieces into large writes. If they do
    not, MPICH takes two thirds of the time of our fragments, and Open MPI half as much again.
    """
    view, region = view_of(file), argument.region
    if (IS_OPEN_MPI and not view.is_interleaved) or not view.is_native:
        return None
    if region._first.device or region._parts or argument.nbytes < region.size:
        return None
    for datatype in as_vectors(region._layout, unit_of("BYTE"), SHORTEST_RUN):
        region._first.check()
        return [host_bytes(region._first, region._layout.reach.high), 1, datatype]
    return None


def _fragments(file: Any, argument: Argument) -> list[tuple[int, int, int]]:
    """Where each begins among the packed bytes, its size, and where it begins in etypes."""
    if argument.nbytes <= FRAGMENT_BYTES or not argument.needs_staging or file.Get_atomicity():
        return [(0, argument.nbytes, 0)]
    etype_size = view_of(file).etype_size or 1
    grain = math.lcm(unit_of(argument.region._element).size, etype_size)
    length = max(1, FRAGMENT_BYTES // grain) * grain
    return [(start, length, start // etype_size) for start in range(0, argument.nbytes, length)]


def _allreduce_max(comm: MPI.Intracomm, number: int) -> int:
    comm.Allreduce(MPI.IN_PLACE, most := array("q", [number]), MPI.MAX)
    return most[0]
