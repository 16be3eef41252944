"""Modules from outside: registered in code, found as entry points, and tested by their authors."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from convertor.memcpy import registry
from tests.support.outside import Cuda, Late, Lazy, Listed, Plain
from tests.support.places import get, needs_gpu, needs_opencl, noise, put

pytestmark = pytest.mark.mpi

ROOT = Path(__file__).parents[3]


@pytest.fixture
def register():
    def registered(kind, **changes):
        copier = kind()
        vars(copier).update(changes)
        convertor.memcpy.register(copier)
        return copier

    before = dict(registry._outside)
    yield registered
    registry._outside.clear()
    registry._outside.update(before)
    registry.ranked.clear()


every_kind = pytest.mark.parametrize("kind", [Plain, Late, Listed])


@every_kind
def test_it_takes_over_every_host_call(register, kind):
    original = noise((70, 600), "u8")
    array, region = original.copy(), convertor.Region(original.T)
    convertor.pack(region)  # its program is compiled by now
    copier, comm = register(kind), transports.wrap(MPI.COMM_SELF)

    def moves(nbytes):
        moved, copier.nbytes = copier.nbytes, 0
        return moved == nbytes

    assert convertor.pack(region).tobytes() == original.T.tobytes() and moves(original.nbytes)
    convertor.unpack(original[0], array[1])
    assert np.array_equal(array[1], original[0]) and moves(4800)
    for view in np.s_[:, 3], np.s_[::2, 5:]:  # which has long runs
        target = np.zeros_like(array)
        request = comm.Irecv(target[view], 0)
        comm.Send(array[view], 0)
        request.Wait()
        assert np.array_equal(target[view], array[view]) and moves(2 * array[view].nbytes)
    out = np.zeros(70, ">u8")
    convertor.Convertor(array[:, 0], representation="external32").pack(out)
    assert np.array_equal(out, array[:, 0]) and moves(560)
    convertor.Convertor(array[:, 0], representation="external32").pack(bytearray(5))
    assert moves(8 + 5)  # the element, and its part
    assert f"module   {copier.name}" in convertor.explain(region)


@every_kind
def test_in_place_and_persistent(register, kind):
    register(kind)
    original = noise((30, 30), "u4")
    array, comm = original.copy(), transports.wrap(MPI.COMM_SELF)
    convertor.pack(array.T, out=array)
    assert np.array_equal(array, original.T)

    requests = [comm.Recv_init(array[:, i], 0, i) for i in (0, 1)]
    requests += [comm.Send_init(original[::-1, i], 0, i) for i in (0, 1)]
    transports.Prequest.Startall(requests)
    transports.Request.Waitall(requests)
    assert np.array_equal(array[:, :2], original[::-1, :2])


def test_a_low_priority_is_used_only_by_name(register):
    copier, column = register(Plain, priority=-1), np.arange(6.0)[::2]
    convertor.pack(column)
    assert copier.nbytes == 0
    assert convertor.Convertor(column, "plain").pack(bytearray(24)) == copier.nbytes == 24


def test_a_completion_is_asynchronous_and_outlives_its_owner(register):
    register(Late)
    out = np.zeros((2, 3))
    completion = convertor.Convertor(np.arange(1.0, 7)[::2]).ipack(out[0])
    assert not completion.test() and not out.any()
    assert completion.wait() == 24 and completion.test()
    convertor.Convertor(np.arange(1.0, 7)[::2]).ipack(out[1])
    assert out.tolist() == [[1, 3, 5]] * 2


@pytest.mark.parametrize("when", ["starting", "waiting"])
def test_a_failure_leaves_no_copy_in_flight(register, when):
    started = []

    def fail():
        raise OSError("the link is down")

    class Failing(Late):
        def copy(self, *segment):
            if len(started) == 2:
                started.append(fail() if when == "starting" else Lazy(fail))
            else:
                started.append(super().copy(*segment))
            return started[-1]

    register(Failing)
    cursor = convertor.Convertor(np.zeros(10)[::2])
    with pytest.raises(OSError, match="link is down"):
        cursor.pack(bytearray(40))
    assert cursor.position == 0 and all(each.test() for each in started)


def test_a_failed_completion_stays_failed(register):
    register(Plain, copy=lambda *_: Lazy(lambda: 1 / 0))
    completion = convertor.Convertor(b"abc").ipack(bytearray(3))
    for ask in completion.wait, completion.test, completion.wait:
        with pytest.raises(ZeroDivisionError):
            ask()


def test_indices_are_not_the_forced_modules_to_move(register, monkeypatch):
    register(Plain, memories=[("cuda", "host")])
    monkeypatch.setenv("CONVERTOR_MEMCPY", "plain")
    assert convertor.take(np.zeros(3), np.array([2, 0])).size == 16


def test_mistakes_in_a_module(register):
    for changes, error, text in [
        ({"name": "host"}, ValueError, "built-in"),
        ({"name": "a,b"}, ValueError, "one word"),
        ({"priority": "high"}, TypeError, "'high'"),
        ({"memories": ("host", "host")}, ValueError, "pairs"),
    ]:
        with pytest.raises(error, match=text):
            register(Plain, **changes)
    with pytest.raises(TypeError, match="must be a Copier"):
        convertor.memcpy.register(print)
    register(Plain, copy=lambda target, *_: target)
    with pytest.raises(TypeError, match="'plain' must return None"):
        convertor.pack(np.zeros(4)[::2])


def test_a_forced_module_that_cannot_serve(register, monkeypatch):
    register(Plain, memories=[("cuda", "host")])
    monkeypatch.setenv("CONVERTOR_MEMCPY", "plain")
    array, comm = np.zeros((4, 1000)), transports.wrap(MPI.COMM_SELF)
    for call in (
        lambda: convertor.pack(array[:, 0]),
        lambda: convertor.unpack(np.ones(4), array[:, 0], "sum"),
        lambda: comm.Isend(array[::2], 0),
        lambda: comm.Irecv(array[:, 0], 0),
    ):
        with pytest.raises(ValueError, match="'plain': it has no host-to-host copy"):
            call()
    assert not array.any()


@needs_opencl
def test_it_serves_the_host_side_of_staging(register):
    copier, original = register(Late), noise((400, 2000), "u2")
    packed = put(np.zeros(200 * 2000, "u2"), "opencl")
    convertor.pack(original[::2], packed)
    assert get(packed).tobytes() == original[::2].tobytes()
    assert copier.nbytes == packed.nbytes


@needs_gpu
def test_device_memory_is_in_order_with_its_stream(register):
    import cupy

    from tests.support.gpu import stall

    array = cupy.zeros((50, 4))
    convertor.pack(array[:, 0])
    copier = register(Cuda)
    with cupy.cuda.Stream(non_blocking=True):
        stall()
        array.fill(3)
        packed = convertor.pack([array, 1, dt.vector(50, 1, 4, "f8")])
        assert convertor.pack(array[:, 1]).view("f8").sum() == packed.view("f8").sum() == 150
    assert copier.nbytes == 800


def python(*arguments, path=ROOT, **variables):
    paths = os.environ.get("PYTHONPATH") or ROOT, path, ROOT  # it may name another build
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture
def installed(tmp_path):
    """A folder that holds a distribution, as pip would leave it."""
    (tmp_path / "cards-1.dist-info").mkdir()
    (tmp_path / "cards-1.dist-info/METADATA").write_text("Name: cards\nVersion: 1\n")
    (tmp_path / "cards-1.dist-info/entry_points.txt").write_text(
        "[convertor.memcpy]\ndma = custom_memcpy:Dma\nbroken = broken:Card\nodd = os:sep\n"
    )
    (tmp_path / "broken.py").write_text("raise OSError('no card in slot 3')")
    (tmp_path / "custom_memcpy.py").write_text((ROOT / "examples/custom_memcpy.py").read_text())
    return tmp_path


@pytest.mark.outside
@pytest.mark.parametrize("first", ["convertor", "custom_memcpy"])
def test_entry_points(installed, first):
    program = f"""
import {first}, convertor, numpy
print(convertor.pack(numpy.arange(6, dtype="u1")[::2]), convertor.explain(b"ab"))
convertor.Convertor(b"ab", memcpy="broken")
"""
    result = python("-W", "error", "-c", program, path=installed)
    assert "[0 2 4]" in result.stdout and "module   dma" in result.stdout
    assert result.stderr.count("'broken' failed to load: OSError: no card in slot 3") == 2
    assert "'odd' failed to load: TypeError" in result.stderr


@pytest.mark.outside
@pytest.mark.parametrize(
    "program",
    [
        "import custom_memcpy",
        "import threading; threading.Thread(target=__import__, args=['custom_memcpy']).start()",
    ],
)
def test_an_entry_point_that_works_while_it_is_imported(installed, program):
    module = installed / "custom_memcpy.py"
    before = "import convertor, time; time.sleep(0.5); convertor.pack(b'abc')\n"
    module.write_text(before + module.read_text())
    program = f"import convertor; {program}; print(convertor.explain(b'ab'))"
    result = python("-c", program, path=installed)
    assert "module   dma" in result.stdout and "'dma' failed" not in result.stderr


def test_info(installed):
    result = python("-m", "convertor", "info", path=installed, CONVERTOR_THREADS="3")
    assert result.returncode == 0, result.stderr
    text = " ".join(result.stdout.split())
    assert "dma priority 60 ready host priority 50 ready cuda priority 40" in text
    assert "broken failed to load: OSError: no card in slot 3" in text
    assert "CONVERTOR_MEMCPY automatic (default)" in text and "CONVERTOR_THREADS 3 (set)" in text
    assert "portable" in text and f"library {MPI.get_vendor()[0]}" in text and "CUDA-aware" in text


def test_info_shows_wrong_settings():
    result = python("-m", "convertor", "info", CONVERTOR_THREADS="many", CONVERTOR_MEMCPY="dma")
    assert result.returncode == 0
    assert "got 'many'" in result.stdout and "unknown memcpy module 'dma'" in result.stdout


def conformance(module, *options):
    matrix = "tests/convertor/memcpy/test_matrix.py"
    module = f"tests.support.outside:{module}"
    return python(
        "-m", "pytest", "-qx", "-pno:cacheprovider", matrix, f"--memcpy={module}", *options
    )


@pytest.mark.outside
def test_conformance_passes_a_right_module():
    result = conformance("Late", "-k", "not random_view and not large and not megabytes")
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout


@pytest.mark.outside
def test_conformance_fails_a_wrong_one():
    result = conformance("Sloppy")
    assert result.returncode == 1 and "1 failed" in result.stdout


@pytest.mark.outside
@needs_gpu
def test_conformance_on_a_device():
    result = conformance("Cuda", "-k", "recorded or in_flight")
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout
