"""Programs in processes of their own. A hang fails at the time limit."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 280


def python(program, **environment):
    return subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | environment, text=True, timeout=60
    )


def launch(ranks, *arguments, **variables):
    command = [sys.executable, str(ROOT / "scripts/mpirun.py"), str(ranks), *arguments]
    # MPI in this process has put variables into the C environment that would confuse a new job.
    # `os.environ` is from before that.
    environment = os.environ | {"MPIRUN_TIME_LIMIT": str(TIME_LIMIT)} | variables
    environment.pop("PYTHONUNBUFFERED", None)  # with it, the ranks' lines mix word by word
    # Some of Open MPI's warnings hold stray bytes.
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, errors="replace")


def mpirun(ranks, *arguments, **variables):
    job = launch(ranks, *arguments, **variables)
    assert job.returncode == 0, f"{shlex.join(job.args)}\n{job.stdout}\n{job.stderr}"
    return job.stdout


def run_on_two(program):
    return mpirun(
        2, "-c", f"import tests.support.places  # takes the GPU before MPI starts\n{program}"
    )
