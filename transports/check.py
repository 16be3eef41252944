"""`python -m transports check`: the ranks, and a checked message by every route between them."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor
from convertor import devices, settings
from convertor.awareness import is_gpu_aware

from .connected.communicator import connect
from .node.context import Context
from .wrapped.communicator import wrap

ROW = 32  # doubles. A message is a view of rows with a gap after each.
SMALL, LARGE = 1, 32 << 10  # rows
ROUNDS = {SMALL: 50, LARGE: 7}

Call = Callable[[], object]
# It prepares a move of a view on one rank into a view on another, or says why it cannot.
Route = Callable[[Any, int, Any, int], Call | str]


class Memory:
    """The host's, or a GPU's."""

    def __init__(self, gpu: Any = None, gpu_aware: bool | None = None) -> None:
        self.gpu, self.name = gpu, "device" if gpu else "host"
        self.gpu_aware = gpu_aware  # as `wrap` takes it
        self.is_read_by_mpi = gpu is not None and (gpu_aware or is_gpu_aware(gpu.memory))

    def put(self, values: Any) -> Any:
        if self.gpu is None:
            return values.copy()
        array = self.gpu.new_stream(None).zeros(values.shape, values.dtype)
        convertor.copy(array, values)
        return array

    def get(self, array: Any) -> Any:
        convertor.copy(values := np.empty(array.shape), array)
        return values


def main(gpu_aware: bool | None = None) -> int:
    """The exit status: 1 if any bytes were wrong, and 2 for a bad setting."""
    world = MPI.COMM_WORLD
    try:
        with Context.of(world).raise_on_all_ranks():
            for _, read, _ in settings.SETTINGS:
                read()
            convertor.explain(b"")  # which knows the modules' names
    except ValueError as error:
        _show(f"A setting is wrong: {error}")
        return 2
    node = MPI.Intracomm(world.Split_type(MPI.COMM_TYPE_SHARED))
    gpu: Any = devices.choose(node.rank) if devices.is_present() else None
    _show_ranks(node, gpu)
    ranks = world.allgather((node.bcast(world.rank), gpu is not None))

    mates = [rank for rank, (leader, _) in enumerate(ranks) if leader == 0]
    others = sorted(set(range(world.size)) - set(mates))
    right = True
    for title, peers, absence in (
        ("To itself", [0], ""),
        ("Within a node", mates[1:], "no other rank is on this node"),
        ("Between nodes", others, "no rank is on another node"),
    ):
        if not peers:
            _show(f"\n{title}: not tried, since {absence}")
            continue
        heading = f"{title}, rank 0 to {peers[0]}"
        _show(f"\n{heading:<30}bytes   latency     bandwidth")
        pair = world.Split(0 if world.rank in (0, peers[0]) else MPI.UNDEFINED)
        has_gpus = ranks[0][1] and ranks[peers[0]][1]
        for memory in [Memory(), *[Memory(gpu, gpu_aware)] * has_gpus] if pair else ():
            right &= _check_pair(pair, memory, peers[0] in mates)
        if not has_gpus:
            _show(f"  {'device':<7}{'every route':<20} closed: a rank has no GPU")
        world.Barrier()
    _show("")
    if world.size == 1:
        _show("There is one rank. If mpiexec started more, it is of another MPI than mpi4py loads.")
    for memory in [Memory(), *[Memory(gpu, gpu_aware)] * all(each[1] for each in ranks)]:
        right &= _check_ring(memory)
    return int(not world.allreduce(right, MPI.LAND))


def _show_ranks(node: MPI.Intracomm, gpu: Any) -> None:
    cpus, (vendor, version) = os.sched_getaffinity(0), MPI.get_vendor()
    device = f"{gpu} ({gpu.described()[gpu.index]})" if gpu else "no GPU"
    line = f"{MPI.Get_processor_name()}, {_cores(np.array(sorted(cpus)))}, {device}"
    if len(set().union(*node.allgather(cpus))) < node.size:
        line += "; its node has more ranks than CPUs, so all will be slow"
    _show(f"mpi-convertor {convertor.__version__} on {vendor} {'.'.join(map(str, version))}")
    for rank, each in enumerate(MPI.COMM_WORLD.allgather(line)):
        _show(f"  rank {rank}: {each}")
    if gpu is None:
        _show("  `python -m convertor info` says why there is no GPU.")


def _cores(cpus: Any) -> str:
    runs = np.split(cpus, np.flatnonzero(np.diff(cpus) > 1) + 1)
    listed = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"CPUs {listed}, {settings.threads()} thread(s) for a copy"


def _show(line: str, end: str = "\n") -> None:
    if MPI.COMM_WORLD.rank == 0:
        print(line, end=end, flush=True)


def _check_pair(pair: Any, memory: Memory, on_node: bool) -> bool:
    right = True
    for name, route in _routes(pair, memory, on_node):
        _show(f"  {memory.name:<7}{name:<20}", " ")  # first, so that a hang shows its route
        seconds = []
        for rows in SMALL, LARGE:
            if isinstance(found := _ping_pong(pair, memory, route, rows), str):
                right &= found.startswith("closed")
                _show(found)
                break
            seconds.append(found)
        else:
            rate = 8 * ROW * LARGE / seconds[1]
            _show(f"ok   {1e6 * seconds[0]:7.1f} us {rate / 1e9:8.2f} GB/s")
    return right


def _routes(pair: Any, memory: Memory, on_node: bool) -> Iterator[tuple[str, Route]]:
    wrapped = wrap(pair, gpu_aware=memory.gpu_aware)
    if pair.size == 1:
        yield "plan: local", partial(_by_plan, wrapped, None)
        return
    how = "" if not memory.gpu else ": GPU-aware" if memory.is_read_by_mpi else ": staged"
    yield f"wrap{how}", partial(_by_message, wrapped)
    for via in ("ipc", "mpi", "nccl") if memory.gpu else ("shared", "mpi"):
        yield f"plan: {via}", partial(_by_plan, wrapped, via)

    connected = connect(pair, gpu_aware=memory.gpu_aware)
    view = memory.put(_values(LARGE))[:, :ROW]
    _ping_pong(pair, memory, partial(_by_message, connected), LARGE)  # in which they map each other
    taken = pair.bcast(connected.explain(view, 1 - pair.rank)).split()[1].rstrip(":")
    for protocol in "direct" if memory.gpu else "shared", "pipelined":
        if protocol == taken:
            yield f"connect: {protocol}", partial(_by_message, connected)
        else:
            why = _why_not(protocol, taken, memory, on_node)
            yield f"connect: {protocol}", partial(lambda reason, *_: reason, why)


def _why_not(protocol: str, taken: str, memory: Memory, on_node: bool) -> str:
    if memory.is_read_by_mpi and taken == "eager":
        return "this MPI reads the device itself"
    if protocol == "pipelined":
        return f"`{taken}` serves this message"
    if not on_node:
        return "the peer is on another node"
    if not settings.same_node():
        return "CONVERTOR_SAME_NODE is 0"
    if memory.gpu and memory.gpu.api != "cuda":
        return "it needs CUDA"
    return "the ranks cannot map each other's memory"


def _by_message(comm: Any, sent: Any, source: int, received: Any, dest: int) -> Call:
    if comm.rank == source:
        return partial(comm.Send, sent, dest)
    return partial(comm.Recv, received, source)


def _by_plan(
    comm: Any, via: str | None, sent: Any, source: int, received: Any, dest: int
) -> Call | str:
    sends = [(sent, dest)] * (comm.rank == source)
    receives = [(received, source)] * (comm.rank == dest)
    try:
        plan: Call = comm.Exchange_init(sends, receives, via=via)
    except ValueError as error:  # which all ranks get
        return re.sub(r"^on rank \d+, (via=.*? rank \d+: )?", "", str(error).splitlines()[0])
    return plan


def _values(rows: int) -> Any:
    """Each element has its own, and the gaps have 0."""
    return np.pad(np.arange(rows * ROW).reshape(rows, ROW) + 0.5, [(0, 0), (0, 1)])


def _ping_pong(pair: Any, memory: Memory, route: Route, rows: int) -> float | str:
    """The least seconds for one way, or why there are none."""
    values, last, trips = _values(rows), pair.size - 1, []
    sent, arrived, returned = map(memory.put, (values, 0 * values, 0 * values))
    there = route(sent[:, :ROW], 0, arrived[:, :ROW], last)
    back = there if isinstance(there, str) else route(arrived[:, :ROW], last, returned[:, :ROW], 0)
    if isinstance(there, str) or isinstance(back, str):
        return f"closed: {back}"
    for _ in range(ROUNDS[rows]):
        start = time.perf_counter()
        there(), back()
        if memory.gpu:  # whose work is only queued
            memory.get(returned[0])
        trips.append(time.perf_counter() - start)
    ours = [arrived] * (pair.rank == last) + [returned] * (pair.rank == 0)
    right = all(np.array_equal(memory.get(each), values) for each in ours)
    return min(trips) / 2 if pair.allreduce(right, MPI.LAND) else "WRONG BYTES"


def _check_ring(memory: Memory) -> bool:
    """Whether every rank reaches the next, by the transport that a plan would choose."""
    world, values = wrap(MPI.COMM_WORLD, gpu_aware=memory.gpu_aware), _values(LARGE // 32)
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    sent, received = memory.put(values * (world.rank + 1)), memory.put(0 * values)
    _show(f"From every rank to the next, in {memory.name} memory:", " ")
    world.Exchange_init([(sent[:, :ROW], right)], [(received[:, :ROW], left)])()
    found = world.allgather(np.array_equal(memory.get(received), values * (left + 1)))
    wrong = [rank for rank, is_right in enumerate(found) if not is_right]
    _show(f"WRONG BYTES on ranks {wrong}" if wrong else "ok")
    return not wrong


if __name__ == "__main__":  # under mpi4py's runner, so that an exception ends all ranks
    status = main(True if "--gpu-aware" in sys.argv else None)
    MPI.Finalize()  # or the runner would take the status for a crash
    sys.exit(status)
