"""The table leaves out no method, and each says what it takes, to people and to type checkers."""

import inspect
import pydoc
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.support.processes import ROOT
from transports.core.forms import Form
from transports.wrapped.methods import TABLE, rows_of
from transports.wrapped.point_to_point import Message

CLASSES = [
    each for each in vars(MPI).values() if isinstance(each, type) and issubclass(each, tuple(TABLE))
]


def with_buffers(kind):
    """Its upper-case methods with a buffer, as mpi4py's own stubs describe them."""
    stubs = Path(MPI.__file__).with_name("MPI.pyi").read_text()
    for base in kind.__mro__[:-1]:
        body = re.search(rf"^class {base.__name__}\b.*\n((?: .*\n)*)", stubs, re.M)[1]
        yield from re.findall(r"def ([A-Z]\w*)\([^)]*\bBuf", body)


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_every_method_with_a_buffer_has_a_row(kind):
    assert {row.name for row, _ in rows_of(kind)} == set(with_buffers(kind))


@pytest.fixture
def wrapped(tmp_path):
    win = MPI.Win.Allocate(8)
    file = MPI.File.Open(MPI.COMM_SELF, tmp_path / "data", MPI.MODE_CREATE | MPI.MODE_RDWR)
    yield [*map(transports.wrap, (MPI.COMM_SELF.Create_cart([1]), win, file)), Message()]
    win.Free(), file.Close()


def test_each_has_mpi4pys_parameters_a_stream_and_help(wrapped):
    for each in wrapped:
        base = next(kind for kind in type(each).__mro__ if kind in CLASSES)
        for row, theirs in rows_of(base):
            if row.send is not Form.MEMORY:
                ours, names = getattr(each, row.name), list(inspect.signature(theirs).parameters)
                found = list(inspect.signature(ours).parameters)
                assert found[: len(names) - 1] == names[1:] and found[-1] == "stream"
                assert pydoc.render_doc(ours).count("may be any message") == 1
    assert "Blocking send" in wrapped[0].Send.__doc__


def test_a_subclass_may_override_with_any_signature():
    class Counting(MPI.Intracomm):
        def Send(self, *given, **named):
            return super().Send(*given, **named)

        def Allreduce(self, *given, **named):
            calls.append(given)
            return super().Allreduce(*given, **named)

    calls, array = [], np.array([[1.0, 0], [2, 0]])
    transports.wrap(Counting(MPI.COMM_SELF)).Allreduce(array[:, 0], array[:, 1], MPI.MAX)
    assert array[:, 1].tolist() == [1, 2] and len(calls) == 1


def test_the_stubs_have_every_row():
    stubs = Path(transports.__file__).with_name("wrapped").joinpath("signatures.pyi").read_text()
    rows = [row for each in TABLE.values() for row in each if row.send is not Form.MEMORY]
    assert {row.name for row in rows} <= set(re.findall(r"^    (?:def )?(\w+)", stubs, re.M))


@pytest.mark.stubs
def test_a_program_type_checks(monkeypatch):
    program = """
import numpy as np
from mpi4py import MPI
import datatypes, transports

def solve(comm: transports.Communicator) -> None:
    comm.Split(0).Recv(np.zeros(3), op="sum")
    transports.Request.Waitall([comm.Iallreduce(MPI.IN_PLACE, np.zeros(3), stream=None)])

comm = transports.wrap(MPI.COMM_WORLD)
theirs: MPI.Intracomm = comm
solve(comm.Split(0).Create_cart([1]).Sub([True]))
comm.Dup().Create_cart([1]).Neighbor_alltoallv([], [], stream=None)
left, right = transports.wrap(theirs.Create_cart([1]), order="K").Shift(0, 1)
text: str = transports.connect(comm).Split().explain(np.zeros(3), 0)
transports.wrap(MPI.Win.Allocate(8)).Put(np.zeros(1), 0, target=np.zeros(1), stream=None)
file: transports.File = transports.wrap(MPI.File.Open(comm, "data"))
file.Set_view(0, "f8", datatypes.DOUBLE)
comm.Send(np.zeros(3), "left")  # type: ignore[arg-type]
comm.Shift(0, 1)  # type: ignore[attr-defined]
"""
    monkeypatch.chdir(ROOT)
    output, _, status = import_module("mypy.api").run(
        ["--config-file=", "--strict", "--follow-imports=silent", "-c", program]
    )
    assert status == 0, output


@pytest.mark.jax
def test_a_traced_jax_array_is_refused_by_name():
    jax, comm = pytest.importorskip("jax"), transports.wrap(MPI.COMM_SELF)
    for call in lambda x: comm.Isend(x, 0), lambda x: comm.Bcast([x, MPI.FLOAT]):
        with pytest.raises(TypeError, match=r"traced JAX array.*jit"):
            jax.jit(call)(np.zeros(3))
