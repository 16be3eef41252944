"""The 61 layouts of DDTBench, beside array code and, on the host, MPI's own pack.

Their shapes and sizes are from Schneider, Gerstenberger and Hoefler, "Micro-Applications for
Communication Data Access Patterns and MPI Datatypes" (EuroMPI 2012), and its benchmark's driver.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy import s_

import convertor

from .table import Pair, both_ways
from .timing import Call, Row, noise


class Box(NamedTuple):
    """A window of an array of its own."""

    shape: tuple[int, ...]
    window: tuple[slice, ...]
    transposed: bool = False

    def select(self, array: Any) -> Any:
        return array[self.window].T if self.transposed else array[self.window]

    def message(self, xp: Any, array: Any) -> Any:
        return self.select(array)

    def datatype(self, element: MPI.Datatype) -> MPI.Datatype:
        window = self.window + (s_[:],) * len(self.shape)
        spans = [range(length)[part] for length, part in zip(self.shape, window, strict=False)]
        lengths = [len(span) for span in spans]
        if not self.transposed:
            return element.Create_subarray(self.shape, lengths, [span.start for span in spans])
        column = element.Create_vector(lengths[0], 1, self.shape[1])
        return column.Create_resized(0, element.extent).Create_contiguous(lengths[1])

    def by_hand(self, xp: Any, array: Any, flat: Any) -> Pair:
        view = self.select(array)
        packed = flat.reshape(view.shape)
        return partial(xp.copyto, packed, view), partial(xp.copyto, view, packed)


class Rows(NamedTuple):
    """Some rows of an array of its own."""

    shape: tuple[int, ...]
    rows: Any

    def select(self, array: Any) -> Any:
        return array[self.rows]

    def message(self, xp: Any, array: Any) -> Any:
        return convertor.take(array, xp.asarray(self.rows))

    def datatype(self, element: MPI.Datatype) -> MPI.Datatype:
        width = math.prod(self.shape[1:])
        return element.Create_indexed_block(width, (width * self.rows).tolist())

    def by_hand(self, xp: Any, array: Any, flat: Any) -> Pair:
        rows, packed = xp.asarray(self.rows), flat.reshape(-1, *self.shape[1:])
        if xp is np and array.ndim == 2:  # it scatters opaque rows several times as fast
            array, packed = (each.view(f"V{array.strides[0]}")[:, 0] for each in (array, packed))
        take = partial(array.take, rows, 0, packed, *["wrap"] * (xp is np))
        return take, partial(array.__setitem__, rows, packed)


Parts = list[Box | Rows]


class Application(NamedTuple):
    name: str
    dtype: str
    sent: Parts
    received: Parts | None = None  # where it unpacks into the same arrays, if that is elsewhere


def _some(count: int, among: int) -> Any:
    return np.random.default_rng(among).permutation(among)[:count]


def _wrf(name: str, nj: int, ni: int, j: slice, i: slice) -> Application:
    """Four surface fields, three of 65 levels, and the second species of two tracers."""
    surface, volume = Box((nj, ni), (j, i)), Box((nj, 65, ni), s_[j, :, i])
    tracer = Box((2, nj, 65, ni), s_[1:, j, :, i])
    return Application(f"{name}-{nj}", "f4", [*4 * [surface], *3 * [volume], *2 * [tracer]])


def _faces(name: str, shape: tuple[int, ...], *windows: tuple[slice, ...]) -> Application:
    sent, received = (Box(shape, window) for window in windows)
    return Application(name, "f8", [sent], [received])


def _lammps(style: str, scalars: int, sent: int, owned: int) -> Application:
    """Positions and scalars of some atoms, which land behind those that the receiver owns."""
    shapes = [(owned + sent, 3), *scalars * [(owned + sent,)]]
    atoms: Parts = [Rows(shape, _some(sent, owned)) for shape in shapes]
    behind: Parts = [Box(shape, (s_[owned:],)) for shape in shapes]
    return Application(f"lammps-{style}-{sent}", "f8", atoms, behind)


def _specfem(name: str, width: tuple[int, ...], *regions: tuple[int, int]) -> Application:
    parts: Parts = [Rows((among, *width), _some(count, among)) for count, among in regions]
    return Application(f"specfem-{name}-{regions[0][0]}", "f4", parts)


def _applications() -> Iterator[Application]:
    for nj, ni in (24, 19), (34, 24), (52, 32):
        yield _wrf("wrf-x", nj, ni, s_[4 : nj - 4], s_[ni - 10 : ni - 7])
    for nj, ni in (24, 19), (30, 22), (34, 24), (41, 27), (52, 32):
        yield _wrf("wrf-y", nj, ni, s_[7:10], s_[4 + ni // 32 : ni - 4])
    for x, y, z, t in (8, 8, 8, 8), (8, 8, 8, 16), (8, 16, 16, 16), (16, 16, 16, 16):
        plane = Box((2, t, z, x * y // 2, 6), s_[:, :, :1])
        yield Application(f"milc-{x * y * z * t}", "f4", [plane])
    for n in 12, 33, 64, 102, 162, 408, 1020:
        shape = n + 2, n + 2, 5
        yield _faces(f"nas-lu-x-{n}", shape, s_[n : n + 1, 1:-1], s_[:1, 1:-1])
        yield _faces(f"nas-lu-y-{n}", shape, s_[1:-1, n : n + 1], s_[1:-1, :1])
    for nx, ny in (34, 18), (130, 66), (258, 130), (514, 258):
        shape = ny, ny, nx
        yield _faces(f"nas-mg-x-{nx}", shape, s_[1:-1, 1:-1, -2:-1], s_[1:-1, 1:-1, -1:])
        yield _faces(f"nas-mg-y-{nx}", shape, s_[1:-1, -2:-1, 1:-1], s_[1:-1, -1:, 1:-1])
        yield _faces(f"nas-mg-z-{nx}", shape, s_[1:2, 1:-1, 1:-1], s_[:1, 1:-1, 1:-1])
    for atoms in (1662, 1907), (2243, 2597), (3062, 3534):
        yield _lammps("full", 5, *atoms)
    for atoms in (114, 1217), (145, 2157), (243, 4084):
        yield _lammps("atom", 3, *atoms)
    for core in (493, 3697), (877, 12857), (1897, 38585), (3225, 88881):
        yield _specfem("oc", (), core)
    yield _specfem("cm", (3,), (1957, 39929), (245, 1225))
    yield _specfem("cm", (3,), (3801, 152001), (801, 7209))
    yield _specfem("cm", (3,), (7125, 396849), (1729, 22477))
    yield _specfem("cm", (3,), (11797, 834917), (3009, 51153))
    for n in 5600, 6200, 6400, 7600:
        yield Application(f"specfem-mt-{n}", "f4", [Box((n, 2, 3), s_[:, :1])])
    for n in 256, 512, 768, 1024, 1536:
        square = (n // 2, n), s_[:, : n // 2]
        yield Application(f"fft2-{n}", "c16", [Box(*square)], [Box(*square, transposed=True)])


def applications(xp: Any) -> Iterator[Row]:
    for name, dtype, sent, received in _applications():
        arrays = [noise(xp, part.shape, dtype) for part in sent]
        packed = _selected(xp, sent, arrays)
        packs, unpacks = (_ways(xp, parts, arrays, packed) for parts in (sent, received or sent))
        ways = {way: (packs[way][0], unpacks[way][1]) for way in packs}
        right = packed.copy()
        for way, (pack, _) in ways.items():
            packed.fill(0), pack()
            if not xp.array_equal(packed, right):
                raise SystemExit(f"{way} packs the wrong bytes for {name}")
        for way, (_, unpack) in ways.items():
            for array in arrays:
                array.fill(0)
            unpack()
            is_right = xp.array_equal(_selected(xp, received or sent, arrays), right)
            if not is_right or sum(map(xp.count_nonzero, arrays)) != right.size:
                raise SystemExit(f"{way} unpacks the wrong bytes for {name}")
        yield from both_ways(xp, name, packed.nbytes, ways)


def _selected(xp: Any, parts: Parts, arrays: list[Any]) -> Any:
    return xp.concatenate([part.select(a).ravel() for part, a in zip(parts, arrays, strict=True)])


def _ways(xp: Any, parts: Parts, arrays: list[Any], packed: Any) -> dict[str, Pair]:
    pairs = list(zip(parts, arrays, strict=True))
    region = convertor.concat(*(part.message(xp, array) for part, array in pairs))
    ends = np.cumsum([part.select(array).size for part, array in pairs]).tolist()
    flats = xp.split(packed, ends[:-1])
    hands = [
        part.by_hand(xp, array, flat) for (part, array), flat in zip(pairs, flats, strict=True)
    ]
    pack, unpack = map(_in_turn, zip(*hands, strict=True))
    ways = {
        "ours": (
            partial(convertor.pack, region, packed),
            partial(convertor.unpack, packed, region),
        ),
        xp.__name__: (pack, unpack),
    }
    if xp is np:
        element = MPI.Datatype.fromcode(packed.dtype.char)
        offsets = [array.ctypes.data - arrays[0].ctypes.data for array in arrays]
        members = [part.datatype(element) for part in parts]
        # mpi4py takes the count from the buffer's length, so one item spans the buffer: one byte.
        whole = MPI.Datatype.Create_struct([1] * len(parts), offsets, members).Create_resized(0, 1)
        first = arrays[0].reshape(-1).view("u1")[:1]
        ways[MPI.get_vendor()[0]] = (
            partial(whole.Commit().Pack, first, packed, 0, MPI.COMM_SELF),
            partial(whole.Unpack, packed, 0, first, MPI.COMM_SELF),
        )
    return ways


def _in_turn(calls: tuple[Call, ...]) -> Call:
    def each() -> None:
        for call in calls:
            call()

    return each if len(calls) > 1 else calls[0]
