"""Runs Python on some ranks of this machine, with a time limit: mpirun.py RANKS ARGUMENT...

The launcher is $MPIRUN, or the mpiexec beside this Python, or the one on the PATH. It works as
root and with more ranks than cores. The limit is $MPIRUN_TIME_LIMIT seconds, or ten minutes.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

# Open MPI 4 and 5 read these, and other libraries need no such permissions.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def launcher() -> list[str]:
    beside_python = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    command = os.environ.get("MPIRUN") or beside_python or shutil.which("mpiexec")
    if command is None:
        sys.exit("no mpiexec found: install an MPI, or name its launcher in MPIRUN")
    return shlex.split(command) if os.environ.get("MPIRUN") else [command]


def main(ranks: str, *arguments: str) -> int:
    limit = float(os.environ.get("MPIRUN_TIME_LIMIT", "600"))
    # Under `-m mpi4py`, a rank that fails aborts the others where they would wait for it forever.
    command = [*launcher(), "-n", ranks, sys.executable, "-m", "mpi4py", *arguments]
    with subprocess.Popen(command, env=OPEN_MPI | dict(os.environ)) as job:
        try:
            return job.wait(limit)
        except subprocess.TimeoutExpired:
            print(f"the job ran past its limit of {limit:g} s", file=sys.stderr)
            job.terminate()  # the launcher then ends its ranks, which a kill would orphan
            try:
                job.wait(10)
            except subprocess.TimeoutExpired:
                job.kill()
            return 124


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
