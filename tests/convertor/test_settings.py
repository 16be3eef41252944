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
