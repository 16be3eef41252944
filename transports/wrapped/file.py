"""mpi4py's files, taking any message. Device memory is always staged."""

import math
from array import array
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import BYTE, COMM_SELF, COMM_WORLD, INFO_NULL
from mpi4py.MPI import File as MpiFile

from datatypes.coercion import DatatypeLike, as_datatype
from datatypes.layout import Layout, Repeat, segments

from ..core.argument import Argument, Use, argument_of, unpacking
from ..core.collective import Completes
from ..core.own import is_mpi4pys
from ..core.request import Request
from ..core.transfer import keeping, receiving_all
from ..core.wire import mpi_type, unit_of
from .methods import Method
from .wrapping import Wrapped

# Small enough to be in the cache still when MPI reads it, and to leave room for MPI's own buffers.
FRAGMENT_BYTES = 8 << 20
# The status of a read does not always show where the file has ended.
WRITE, READ = int(Use.SEND), Use.RECEIVE | Use.PARTLY
REFUSED = 2**62  # in place of a number of fragments

_split: dict[int, Argument] = {}  # by a file's handle, the argument of the call that has begun


class File(Wrapped):
    """The type of every wrapped file, which is also an `MPI.File`."""

    @staticmethod
    def _method(row: Method, theirs: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
        names = names[1:]
        if row.name.endswith("_end"):
            access = _end
        elif row.completes is not Completes.ON_RETURN or row.name.endswith(("shared", "ordered")):
            access = _whole
        else:
            access = _in_fragments

        def method(self: Any, *given: Any, stream: Any = None, **named: Any) -> Any:
            call = dict(zip(names, given, strict=False), **named)
            if len(call) < len(given) + len(named):
                return theirs(self, *given, **named)  # which says what is wrong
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

        theirs = base.Set_view  # type: ignore[attr-defined]
        yield "Set_view", Set_view


def _as_mpi_type(given: DatatypeLike, name: str) -> MPI.Datatype:
    if isinstance(given, MPI.Datatype):
        return given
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
    """That of a call's message, not yet placed; or None if mpi4py can take the message."""
    if is_mpi4pys(message := call.get("buf"), file._options.order):
        return None
    argument = argument_of(message, file._options.order, READ if row.recv else WRITE, None, stream)
    unit = unit_of(argument.region._element)
    if not (unit.exists and unit.is_basic) and (datarep := _view(file)[1]).lower() != "native":
        raise TypeError(  # MPICH would crash
            f"MPI converts only one basic type to {datarep}, got {argument.region!r}; use a "
            'Convertor with representation="external32", and a native view'
        )
    return argument


def _view(file: MpiFile) -> tuple[int, str]:
    """The size of the view's etype, and its data representation."""
    _, etype, filetype, datarep = file.Get_view()
    size = etype.size
    etype.free()
    filetype.free()
    return size, datarep


def _packed(argument: Argument, start: int, nbytes: int, row: Method) -> Argument:
    """A fragment that MPI may use, and whose `unpack` then puts a read in place."""
    fragment = argument.fragment(start, nbytes)
    fragment.pack()
    fragment.arrived = fragment.nbytes if row.recv else 0
    return fragment


def _access(file: Any, theirs: Any, call: dict[str, Any], argument: Argument) -> None:
    unpacking(partial(theirs, file, **call | {"buf": argument.spec()}), argument)


def _whole(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    """A call that must be a single one of MPI's."""
    if (unplaced := _argument(file, row, call, stream)) is None:
        return theirs(file, **call)
    argument = _packed(unplaced, 0, unplaced.nbytes, row)
    if row.completes is Completes.ON_RETURN:
        return _access(file, theirs, call, argument)
    call["buf"] = argument.spec()
    request = theirs(file, **call)
    if row.completes is Completes.AT_END:
        _split[file.handle] = argument
        return None
    staged = row.recv and argument.staged
    return receiving_all(Request, request, argument) if staged else keeping(request)


def _end(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    if (argument := _split.get(file.handle)) is None:
        return theirs(file, **call)
    try:
        return _access(file, theirs, call, argument)
    finally:
        del _split[file.handle]


def _in_fragments(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    """A blocking call at an offset, or at this rank's own file pointer."""
    is_collective = row.name.endswith("_all")
    try:
        argument = _argument(file, row, call, stream)
    except Exception:
        if is_collective:
            _most(file, REFUSED)
        raise
    fragments = [(0, 0, 0)] if argument is None else _fragments(file, argument)
    calls = _most(file, len(fragments)) if is_collective else 0
    if calls == REFUSED:
        raise ValueError(f"{row.name} has not begun, because another rank's message was refused")

    status, offset, total = call.get("status"), call.get("offset"), 0
    try:
        for start, nbytes, etypes in fragments:
            if etypes and offset is not None:
                call["offset"] = int(offset) + etypes
            calls -= 1
            if argument is None:
                theirs(file, **call)
            else:
                _access(file, theirs, call, _packed(argument, start, nbytes, row))
            total += 0 if status is None else status.Get_elements(BYTE)
    except (ArithmeticError, BufferError, LookupError, MemoryError, TypeError, ValueError):
        calls += 1  # this one has not reached MPI
        raise
    finally:
        for _ in range(calls if is_collective else 0):  # the others would wait for this rank
            theirs(file, **call | {"buf": [bytearray(), BYTE], "status": None})
    if status is not None and len(fragments) > 1:
        status.Set_elements(BYTE, total)


def _fragments(file: Any, argument: Argument) -> list[tuple[int, int, int]]:
    """Where each begins among the packed bytes, its size, and where it begins in etypes."""
    if argument.nbytes <= FRAGMENT_BYTES or not argument.needs_staging or file.Get_atomicity():
        return [(0, argument.nbytes, 0)]
    etype_size = _view(file)[0] or 1
    grain = math.lcm(unit_of(argument.region._element).size, etype_size)
    length = max(1, FRAGMENT_BYTES // grain) * grain
    return [(start, length, start // etype_size) for start in range(0, argument.nbytes, length)]


def _most(file: Any, number: int) -> int:
    """The largest of the numbers that the file's ranks give."""
    if "_comm" not in vars(file):
        group = file.Get_group()
        ranks = tuple(group.Translate_ranks(None, _world()))
        if ranks not in _communicators:
            _communicators[ranks] = _communicator(group, ranks)
        group.Free()
        file._comm = _communicators[ranks]
    file._comm.Allreduce(MPI.IN_PLACE, most := array("q", [number]), MPI.MAX)
    return most[0]


# A file does not tell its communicator. These last, since a program's files have few groups.
_communicators: dict[tuple[int, ...], MPI.Intracomm] = {}
_world = cache(COMM_WORLD.Get_group)


def _communicator(group: MPI.Group, ranks: tuple[int, ...]) -> MPI.Intracomm:
    """`Create_group` comes last, since in Open MPI a wildcard receive can take its messages."""
    if group.size == 1:
        return COMM_SELF
    if group.size == COMM_WORLD.size and MPI.UNDEFINED not in ranks:
        return COMM_WORLD.Dup()
    try:
        return MPI.Intracomm.Create_from_group(group, __name__)
    except (NotImplementedError, MPI.Exception):  # before MPI 4, or over UCX
        return COMM_WORLD.Create_group(group, COMM_WORLD.Get_attr(MPI.TAG_UB) or 0)
