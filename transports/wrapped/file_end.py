"""How much of a read lies within its file.

Past the end, MPI libraries invent values and count them as read, or never complete. So a read is
clipped to the whole etypes that the file has.
"""

from array import array
from bisect import bisect_right
from typing import Any, NamedTuple

from mpi4py import MPI

IS_OPEN_MPI = MPI.get_vendor()[0] == "Open MPI"


class View(NamedTuple):
    etype_size: int
    etype_span: int  # from its first byte to the end of its last
    datarep: str
    is_interleaved: bool  # its filetype has gaps, which other ranks probably fill

    @property
    def is_native(self) -> bool:
        return self.datarep.lower() == "native"

    def count_etypes(self, nbytes: int) -> int:
        return -(-nbytes // (self.etype_size or 1))


def view_of(file: MPI.File) -> View:
    _, etype, filetype, datarep = file.Get_view()
    view = View(etype.size, etype.true_extent, datarep, filetype.size < filetype.extent)
    etype.free()
    filetype.free()
    return view


def readable_bytes(file: Any, offset: int, nbytes: int) -> int:
    """How many of `nbytes` the file has, from an offset in its view."""
    if nbytes == 0 or offset < 0:  # which is MPI's to refuse
        return nbytes
    # On a parallel file system, only a server knows the size. No etype is below a byte.
    if file.Get_byte_offset(offset + nbytes) <= file._known_size:
        return nbytes
    view = view_of(file)

    def end_of(etype: int) -> int:
        return int(file.Get_byte_offset(etype)) + view.etype_span

    etypes = range(offset, offset + view.count_etypes(nbytes))
    if end_of(etypes[-1]) <= file._known_size:
        return nbytes
    size = file.Get_size()
    if file._last_write is not None:  # which Open MPI may still be making on another rank
        start, written = file._last_write
        size = max(size, end_of(start + view.count_etypes(written) - 1))
    file._known_size = size
    if end_of(etypes[-1]) <= size:
        return nbytes
    return bisect_right(etypes, size, key=end_of) * view.etype_size


def is_wrong_past_end(file: MPI.File, name: str) -> bool:
    """Whether this MPI mistakes the end of the file in a read by the shared pointer."""
    if not IS_OPEN_MPI:
        return view_of(file).is_interleaved
    return name.endswith(("begin", "end")) or ("ordered" in name and count_ranks(file) > 2)


def count_ranks(file: MPI.File) -> int:
    group = file.Get_group()
    size = group.size
    group.Free()
    return size


def shared_offset(file: Any, name: str, nbytes: int) -> int | None:
    """Where a read by the shared pointer will begin; or None, if the ranks cannot find that out."""
    position = int(file.Get_position_shared())
    if "ordered" not in name or count_ranks(file) == 1:
        return position
    if file._comm is None:
        return None
    # No rank moves the pointer before all have looked at it.
    file._comm.Allgather(
        array("q", [view_of(file).count_etypes(nbytes)]),
        counts := array("q", [0]) * file._comm.size,
    )
    return position + sum(counts[: file._comm.rank])


def has_passed_end(file: Any) -> bool:
    """Whether the shared pointer has gone beyond the last etype."""
    position = file.Get_position_shared()
    return bool(position > 0 and not readable_bytes(file, position - 1, 1))


def passed_end(name: str) -> EOFError:
    return EOFError(
        f"{name} went past the end of the file, where this MPI cannot tell what it has read; "
        "read at offsets, or for ordered reads open the file with transports.File.Open"
    )
