"""The MPI types that packed bytes travel as."""

from functools import cache

from mpi4py import MPI

from datatypes.mpi_types import predefined_mpi_type

# Before MPI 4, a count is a C int.
MOST_ELEMENTS = 2**63 - 1 if MPI.Get_version() >= (4, 0) else 2**31 - 1


@cache
def unit(element: str | None) -> tuple[MPI.Datatype, int]:
    """The type that such elements travel as, so that a peer's `Get_count` works; and its size."""
    datatype = predefined_mpi_type(element)
    # Packed pairs lack the padding that MPI's pair types expect.
    datatype = datatype if datatype and datatype.size == datatype.extent else MPI.BYTE
    return datatype, datatype.size


@cache  # each stands for gigabytes, so they are few
def as_one(element: str | None, count: int) -> MPI.Datatype:
    """One type for more elements than MPI can count."""
    datatype, size = unit(element)
    chunks, rest = divmod(count, 2**30)
    chunk = datatype.Create_contiguous(2**30)
    whole = MPI.Datatype.Create_struct(
        [chunks, rest], [0, chunks * 2**30 * size], [chunk, datatype]
    )
    chunk.Free()
    return whole.Commit()


@cache
def is_mapped(code: str) -> bool:
    """Whether mpi4py has a type for a buffer's format under this MPI."""
    try:
        datatype = MPI.Datatype.fromcode(code)
    except ValueError:
        return False
    return bool(datatype and datatype.handle)  # see `predefined_mpi_type`
