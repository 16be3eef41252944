"""mpi4py's files, taking any message. Device memory is always staged."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.MPI import BYTE, COMM_WORLD, INFO_NULL
from mpi4py.MPI import File as MpiFile

from convertor import Region
from datatypes.coercion import DatatypeLike, as_datatype
from datatypes.layout import Layout, Repeat, segments

from .core.argument import Argument, Use, argument_of, unpacking
from .core.collective import Completes
from .core.own import is_mpi4pys
from .core.request import Request
from .core.transfer import keeping, receiving_all
from .core.wire import mpi_type, unit_of
from .methods import Method, by_name, parameters
from .wrapping import Wrapped

# A fragment is still in the cache when MPI reads it. The `files` benchmark set this.
FRAGMENT_BYTES = 8 << 20
REFUSED = 2**62  # in place of a number of fragments

_split: dict[int, Argument] = {}  # by a file's handle, the argument of the call that has begun


class File(Wrapped):
    """The type of every wrapped file, which is also an `MPI.File`."""

    @staticmethod
    def _method(row: Method, theirs: Callable[..., Any]) -> Callable[..., Any]:
        names = parameters(getattr(MpiFile, row.name))[1:]
        if row.name.endswith("_end"):
            access = _end
        elif row.completes is not Completes.ON_RETURN or row.name.endswith(("shared", "ordered")):
            access = _whole
        else:
            access = _in_fragments

        def method(self: Any, *given: Any, stream: Any = None, **named: Any) -> Any:
            return access(self, row, theirs, by_name(names, given, named), stream)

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
    # The status of a read does not always show where the file has ended.
    use = Use.SEND if row.send else Use.RECEIVE | Use.PARTLY
    return argument_of(message, file._options.order, use, None, stream)


def _etype_size(file: MpiFile, region: Region) -> int:
    """The size of the view's etype. It refuses a message that MPI could not convert for that."""
    _, etype, filetype, datarep = file.Get_view()
    size = etype.size
    etype.free()
    filetype.free()
    unit = unit_of(region._element)
    if datarep.lower() != "native" and not (unit.exists and unit.is_basic):  # MPICH would crash
        raise TypeError(
            f"MPI converts only one basic type to {datarep}, got {region!r}; use a Convertor "
            'with representation="external32", and a native view'
        )
    return size


def _packed(argument: Argument, start: int, nbytes: int, row: Method) -> Argument:
    """A fragment that MPI may use, and whose `unpack` then puts a read in place."""
    fragment = argument.fragment(start, nbytes)
    fragment.pack()
    fragment.arrived = fragment.nbytes if row.recv else 0
    return fragment


def _whole(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    """A call that must be a single one of MPI's."""
    if (unplaced := _argument(file, row, call, stream)) is None:
        return theirs(file, **call)
    _etype_size(file, unplaced.region)
    argument = _packed(unplaced, 0, unplaced.nbytes, row)
    call["buf"] = argument.spec()
    if row.completes is Completes.ON_RETURN:
        return unpacking(partial(theirs, file, **call), [argument])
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
        return unpacking(partial(theirs, file, **call | {"buf": argument.spec()}), [argument])
    finally:
        del _split[file.handle]


def _in_fragments(file: Any, row: Method, theirs: Any, call: dict[str, Any], stream: Any) -> Any:
    """A blocking call at an offset, or at this rank's own file pointer."""
    is_collective = row.name.endswith("_all")
    try:
        argument = _argument(file, row, call, stream)
        etype_size = 1 if argument is None else _etype_size(file, argument.region)
    except Exception:
        if is_collective:
            _most(file, REFUSED)
        raise
    length = 1 if argument is None else _fragment_bytes(file, argument, etype_size)
    starts = [0] if argument is None else range(0, argument.nbytes or 1, length)
    calls = _most(file, len(starts)) if is_collective else len(starts)
    if calls == REFUSED:
        raise ValueError(f"{row.name} has not begun, because another rank's message was refused")

    given, status, total = dict(call), MPI.Status(), 0
    call["status"] = status
    try:
        for start in starts:
            calls -= 1
            if argument is None:
                theirs(file, **call)
            else:
                if start and "offset" in call:
                    call["offset"] = int(given["offset"]) + start // etype_size
                fragment = _packed(argument, start, length, row)
                unpacking(partial(theirs, file, **call | {"buf": fragment.spec()}), [fragment])
                del fragment  # so that the next one gets its buffer
            total += status.Get_elements(BYTE)
    except (ArithmeticError, BufferError, LookupError, MemoryError, TypeError, ValueError):
        calls += 1  # this one has not reached MPI
        raise
    finally:
        for _ in range(calls if is_collective else 0):  # the others would wait for this rank
            theirs(file, **given | {"buf": [bytearray(), BYTE], "status": None})
    if given.get("status") is not None:
        given["status"].Set_elements(BYTE, total)
        given["status"].Set_cancelled(False)


def _fragment_bytes(file: Any, argument: Argument, etype_size: int) -> int:
    if argument.nbytes <= FRAGMENT_BYTES or not argument.needs_staging or file.Get_atomicity():
        return argument.nbytes or 1
    grain = math.lcm(unit_of(argument.region._element).size, etype_size or 1)
    return max(1, FRAGMENT_BYTES // grain) * grain


def _most(file: MpiFile, number: int) -> int:
    """The largest of the numbers that the file's ranks give."""
    group = file.Get_group()
    ranks = tuple(group.Translate_ranks(None, _world()))
    if len(ranks) > 1 and ranks not in _communicators:
        _communicators[ranks] = _communicator(group)
    group.Free()
    if len(ranks) > 1:
        _communicators[ranks].Allreduce(MPI.IN_PLACE, most := np.array(number), MPI.MAX)
        number = int(most)
    return number


# A file does not tell its communicator. These last, since a program's files have few groups.
_communicators: dict[tuple[int, ...], MPI.Intracomm] = {}
_world = cache(COMM_WORLD.Get_group)


def _communicator(group: MPI.Group) -> MPI.Intracomm:
    """`Create_group` comes last, since in Open MPI a wildcard receive can take its messages."""
    if group.size == COMM_WORLD.size and MPI.UNDEFINED not in group.Translate_ranks(None, _world()):
        return COMM_WORLD.Dup()
    try:
        return MPI.Intracomm.Create_from_group(group, __name__)
    except (NotImplementedError, MPI.Exception):  # before MPI 4, or over UCX
        return COMM_WORLD.Create_group(group, COMM_WORLD.Get_attr(MPI.TAG_UB) or 0)
