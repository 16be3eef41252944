"""Host views that MPI packs as fast as we do. It overlaps that with the transfer, so it wins."""

from mpi4py import MPI

from datatypes.layout import Layout, Repeat, Run
from datatypes.primitives import DTYPES

from .wire import Owned, Unit, unit_of

# On face-y, with runs of 4 KiB, Open MPI then takes a third of the time. MPICH takes longer.
SHORTEST_RUN = 2048
SMALLEST_BYTES = 64 << 10 if MPI.get_vendor()[0] == "Open MPI" else 2**63 - 1


def as_derived(layout: Layout, element: str) -> tuple[MPI.Datatype, ...]:
    """The derived type of a layout of long runs; or nothing, for any other."""
    # Both libraries may drop the padding of long doubles, and Open MPI the gaps between complexes.
    is_common = element in DTYPES and DTYPES[element].char in "?bhilqBHILQfd"
    if not is_common or layout.size >= 2**31:
        return ()
    return as_vectors(layout, unit_of(element), SHORTEST_RUN)


def as_vectors(layout: Layout, unit: Unit, shortest_run: int) -> tuple[MPI.Datatype, ...]:
    """The nested vectors of units that a forward layout of long runs is; or else nothing."""
    axes = []
    while isinstance(layout, Repeat):
        if layout.stride < layout.child.reach.high:  # reversed, interleaved or overlapping
            return ()
        axes.append((layout.count, layout.stride))
        layout = layout.child
    is_long = isinstance(layout, Run) and shortest_run <= layout.size < 2**31
    if not (axes and is_long) or layout.size % unit.size or max(axes)[0] >= 2**31:
        return ()

    datatype = unit.datatype.Create_contiguous(layout.size // unit.size)
    for count, stride in reversed(axes):
        inner, datatype = datatype, datatype.Create_hvector(count, 1, stride)
        inner.Free()
    return (Owned(datatype.Commit()),)
