"""mpi4py's files, taking any message and any type."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import BYTE, INFO_NULL, MODE_RDONLY
from mpi4py.MPI import File as MpiFile

from datatypes.coercion import DatatypeLike, as_datatype
from datatypes.layout import Layout, Repeat, segments

from ..core.argument import Options
from ..core.traits import sound_type
from ..core.wire import mpi_type
from . import file_access
from .methods import Method
from .wrapping import Wrapped, as_kind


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
        return file_access.method(row, theirs, names)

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
