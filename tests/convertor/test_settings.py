import os
import subprocess
import sys

import pytest

from convertor import settings


@pytest.mark.parametrize(
    ("environment", "mine", "quota", "share"),
    [
        ({}, 32, 64, 32),
        ({}, 32, 4, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 32, 64, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 16, 64, 8),  # bound to a socket, which it shares
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 1, 64, 1),  # bound to a core
        ({"MPI_LOCALNRANKS": "2"}, 32, 8, 4),
        ({"MPI_LOCALNRANKS": "100"}, 32, 64, 1),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x20),3"}, 32, 64, 4),
        ({"PMI_RANK": "0"}, 32, 64, 1),  # a launcher that does not say
    ],
)
def test_share_of_a_node_with_32_cores(monkeypatch, environment, mine, quota, share):
    monkeypatch.setattr(settings.os, "environ", environment)
    monkeypatch.setattr(settings, "_cores", lambda process: 32 if process else mine)
    monkeypatch.setattr(settings, "_quota", lambda: quota)
    assert settings.share_of_cores.__wrapped__() == share


@pytest.mark.parametrize(
    ("text", "threads"), [("1", 1), (" 3 ", 3), ("2,4", 2), ("64", 6), ("", 6), ("0", 6), ("a", 6)]
)
def test_openmp_caps_the_default_threads(monkeypatch, text, threads):
    monkeypatch.setattr(settings, "share_of_cores", lambda: 6)
    monkeypatch.delenv("CONVERTOR_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert settings.threads() == threads
    monkeypatch.setenv("CONVERTOR_THREADS", "7")
    assert settings.threads() == 7


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("wrappers", [0, 1, 2])
def test_the_launcher_is_found_above_wrapper_scripts(wrappers):
    command = [sys.executable, "-c", "from convertor import settings; print(settings._launcher())"]
    for _ in range(wrappers):
        command = ["sh", "-c", '"$@"; true', "sh", *command]
    environment = os.environ | {"SLURM_STEP_TASKS_PER_NODE": "4"}
    assert int(subprocess.check_output(command, env=environment, timeout=60)) == os.getpid()
