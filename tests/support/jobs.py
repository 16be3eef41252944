"""A pytest plugin that runs the tests in `tests/transports/ranks` under mpirun, and reports each.

A test runs on two ranks and on four, or as its `ranks` marker says. The chosen tests of one count
share a job. Each rank writes its reports to a file, and the worst for each test is shown here. A
job ends at its first failure, since the ranks are then out of step, and another runs the rest.
A test is known by its id, so that must not depend on the number of ranks.

A pytest that has itself been started on several ranks just runs the tests.
"""

import ctypes
import json
import os
import tempfile
from pathlib import Path

import pytest

from .processes import ROOT, launch

FOLDER = ROOT / "tests/transports/ranks"
DEFAULT_RANKS = 2, 4
# Two ranks, which take the path between nodes.
OVER_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "FI_TCP_MAX_SAVED": "4096",  # as the manual advises
}
# These take long, and do not depend on the number of ranks or on the network.
ONLY_ON_TWO = "opencl", "numba"
OUTCOMES = "passed", "skipped", "failed"  # from the best

job_folder = os.environ.get("TESTS_JOB")  # which is set in a job's ranks
finished = {}  # the reports of the tests that have run, by node id


def pytest_addoption(parser):
    parser.addoption("--ranks", help="only these jobs of the tests under mpirun, as in 2,4,tcp")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Keep from the workers what MPI has put into the C environment, or their jobs cannot start."""
    ctypes.CDLL(None).clearenv()
    os.environ.update(os.environ)


def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def runs_here():
    return job_folder is not None or world().size > 1


def job_of(item):
    return item.callspec.params["job"] if item.path.parent == FOLDER else None


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.parent != FOLDER:
        return
    marker = metafunc.definition.get_closest_marker("ranks")
    jobs = [str(each) for each in (marker.args if marker else DEFAULT_RANKS)]
    if runs_here() and job_folder is None:
        jobs = [str(world().size)]
    metafunc.fixturenames.append("job")
    metafunc.parametrize("job", jobs, ids="on {}".format)


def is_wanted(item, config, chosen):
    job = job_of(item)
    if chosen is not None:
        return item.nodeid in chosen
    if job is None or runs_here():
        return True
    if job != "2" and any(map(item.get_closest_marker, ONLY_ON_TWO)):
        return False
    if job == "tcp" and item.get_closest_marker("connect"):  # which has tests of its own for that
        return False
    return job in (config.getoption("ranks") or job).split(",")


def pytest_collection_modifyitems(config, items):
    chosen = set(Path(job_folder, "chosen").read_text().splitlines()) if job_folder else None
    items[:] = [item for item in items if is_wanted(item, config, chosen)]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if job_folder is not None:
        data = item.config.hook.pytest_report_to_serializable(config=item.config, report=report)
        with Path(job_folder, f"rank {world().rank}").open("a") as file:
            print(json.dumps(data), file=file)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    if job_of(item) is None or runs_here():
        return None
    if item.nodeid not in finished:
        run_job(item)
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in finished.pop(item.nodeid):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    item.session._setupstate.teardown_exact(None)  # of the test before, which expected this one
    return True


def run_job(first):
    """Run a test, and the later ones of its job up to the first that fails."""
    job, later = job_of(first), first.session.items[first.session.items.index(first) :]
    items = [item for item in later if job_of(item) == job]
    if hasattr(first.config, "workerinput"):  # of xdist, whose other workers have some of them
        items = [item for item in items if item.path == first.path]
    count, variables = (2, OVER_TCP) if job == "tcp" else (int(job), {})
    options = "-m", "pytest", "-xq", "--color=no", "-pno:cacheprovider"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chosen").write_text("\n".join(item.nodeid for item in items))
        files = dict.fromkeys(str(item.path) for item in items)
        result = launch(count, *options, *files, TESTS_JOB=folder, **variables)
        ranks = [reports_in(Path(folder, f"rank {rank}"), first.config) for rank in range(count)]

    for item in items:
        by_rank = [reports.get(item.nodeid, []) for reports in ranks]
        worst = max(by_rank, key=severity)
        is_whole = all(reports and reports[-1].when == "teardown" for reports in by_rank)
        ends_badly = item is items[-1] and result.returncode
        if OUTCOMES[severity(worst)] != "failed" and (ends_badly or not is_whole):
            text = f"the job ended with status {result.returncode}\n{result.stdout}{result.stderr}"
            worst = [pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call")]
        finished[item.nodeid] = worst
        if OUTCOMES[severity(worst)] == "failed" and any(ranks):  # or else none of them can run
            return


def reports_in(path, config):
    """One rank's reports, by node id."""
    found = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        report = config.hook.pytest_report_from_serializable(config=config, data=json.loads(line))
        if isinstance(report.longrepr, list):  # the reason for a skip, which JSON has changed
            report.longrepr = tuple(report.longrepr)
        found.setdefault(report.nodeid, []).append(report)
    return found


def severity(reports):
    return max((OUTCOMES.index(report.outcome) for report in reports), default=0)
