"""The transport for CUDA memory through NCCL: one group of sends and receives on the stream."""

import time
import weakref
from functools import partial
from typing import Any

from convertor.devices import current_cuda
from convertor.memory.in_flight import Event
from convertor.memory.watching import wait_for_peers
from convertor.tables import Call, Instruction, Step

from ..node.context import Context
from ..node.keepers import Keeper, keepers
from ..node.retiring import Retired, Retirement
from ..node.waiting import wait_until
from .errors import PlanError
from .graph import Edge
from .transport import Placed, Setting, Share, Slots, Transport

ABORT_SECONDS = 2  # at exit, for an abort to end. It does not while a graph has captured a step.

# To destroy a communicator waits for the device, its node and its graphs. So that is left until
# its ranks make another, which waits for the device anyway.
_retirement = Retirement()


class Shared(Keeper):
    """The NCCL communicator of a context, and an event after its last group."""

    def __init__(self, context: Context, gpu: Any) -> None:
        wait_for_peers()
        with context.raise_on_all_ranks():
            gpu = gpu or current_cuda()
            gpu.nccl.check_loaded()
        name = _retirement.free_agreed(context.comm)
        with context.raise_on_all_ranks():
            identity = gpu.nccl.new_id() if context.comm.rank == 0 else None
        identity = context.comm.bcast(identity)
        with context.raise_on_all_ranks():
            self.comm = gpu.nccl.Communicator(gpu, context.size, identity, context.comm.rank)
        self.last: Event | None = None
        keepers.append(self)
        retired = Retired(name, context.size, self._destroy)
        weakref.finalize(context, _retirement.waiting.append, retired).atexit = False

    def _destroy(self) -> None:
        self.comm.destroy()
        if not self.comm.is_aborting:
            keepers.remove(self)

    def holds_stream(self) -> bool:
        return not self.comm.is_closed and self.last is not None and not self.last.done

    is_needed_by_peer = holds_stream

    def give_up(self) -> None:
        if self.holds_stream():
            self.comm.abort()
        deadline = time.monotonic() + ABORT_SECONDS
        wait_until(lambda: not self.comm.is_aborting or time.monotonic() > deadline)


class Nccl(Transport):
    name = "nccl"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        super().__init__(edges, setting)
        context, devices = setting.context, {edge.device for edge in edges}
        is_open = context.nccl is not None and not context.nccl.comm.is_closed
        if not context.allreduce_min(is_open)[0]:
            if is_open:  # another rank has cancelled a plan
                context.nccl.comm.abort()
            context.nccl = Shared(context, next(iter(devices), None))
        self._shared, gpu = context.nccl, context.nccl.comm.gpu
        setting.memory.append(context)  # so that it is not retired while a graph needs it
        with context.raise_on_all_ranks():
            if devices - {gpu}:
                raise ValueError(f"NCCL has {gpu} on this communicator, so it can serve no other")
            for edge in edges:
                self.slots[edge] = Slots(setting.on_gpu(gpu, edge.nbytes), is_queued=True)
        self._buffers = [
            [(self.slots[e].first.address, e.nbytes, e.peer) for e in edges if e.sending == sending]
            for sending in (True, False)
        ]
        if edges:  # NCCL connects to a peer at its first message, and waits for it to do so too
            wait_for_peers()  # and it loads its kernel
            stream = gpu.new_stream(None)
            gpu.as_current(self._shared.comm.group, *self._buffers, stream.handle.ptr)
            stream.record(stream.handle).synchronize()

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.needs("cuda")

    def share(self, placed: Placed) -> Share:
        shared, buffers = self._shared, self._buffers
        timeline = self.setting.timelines[shared.comm.gpu]

        def group(_: Step) -> Any:
            if shared.comm.is_closed:
                raise PlanError("another NCCL plan of this communicator has been cancelled")
            return partial(shared.comm.group, *buffers, timeline.stream)

        def record(_: Step) -> None:
            if not timeline.capturing:
                shared.last = timeline.record()

        packed: list[Instruction] = [
            Call("queue a group of NCCL's sends and receives", group, timeline, prepares=True),
            Call("record an event", record, timeline),
        ]
        return Share([*self.lanes(placed).values()], packed=[packed])

    @property
    def is_closed(self) -> bool:
        return bool(self._shared.comm.is_closed)

    def cancel(self) -> None:
        self._shared.comm.abort()
