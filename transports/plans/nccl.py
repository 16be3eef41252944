"""The transport for CUDA memory through NCCL: one group of sends and receives on the stream."""

import weakref
from typing import Any

from convertor.memcpy.gpus import current_cuda
from convertor.memory.in_flight import Event
from convertor.memory.pool import scratch

from .actions import Action, Call
from .context import Context
from .edge import Edge, Setting, Transport
from .watch import Waiter, watch


class Shared(Waiter):
    """The NCCL communicator of a context, and an event after its last group."""

    def __init__(self, context: Context, gpu: Any) -> None:
        with context.together():
            gpu = gpu or current_cuda()
            identity = gpu.nccl.new_id()
        identity = context.comm.bcast(identity)
        with context.together():
            self.comm = gpu.nccl.Communicator(gpu, context.comm.size, identity, context.comm.rank)
        self.last: Event | None = None
        self._context = weakref.ref(context)
        watch(self)

    def is_waiting(self) -> bool:
        return self.last is not None and not self.last.done

    def release(self) -> None:
        if context := self._context():
            context.nccl = None
        self.comm.abort()

    def tidy(self) -> bool:
        return self._context() is None


class Nccl(Transport):
    name = "nccl"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        super().__init__(edges, setting)
        context, devices = setting.context, {edge.device for edge in edges}
        if not context.least(context.nccl is not None)[0]:
            context.nccl = Shared(context, next(iter(devices), None))
        self._shared, gpu = context.nccl, context.nccl.comm.gpu
        with context.together():
            if devices - {gpu}:
                raise ValueError(f"NCCL has {gpu} on this communicator, so it can serve no other")
            for edge in edges:
                edge.buffer, edge.queued = setting.lasting(scratch(gpu, edge.nbytes)), True
        self._buffers = [
            [(edge.buffer.address, edge.nbytes, edge.peer) for edge in side]
            for side in (self.outgoing, self.incoming)
        ]
        if edges:  # NCCL connects to a peer at its first message, and waits for it to do so too
            stream = gpu.new_stream(None)
            gpu.as_current(self._shared.comm.group(*self._buffers, stream.handle.ptr))
            stream.record(stream.handle).synchronize()

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.needs("cuda")

    def packed(self, stage: int) -> list[Action]:
        shared, buffers = self._shared, self._buffers
        timeline = self.setting.timelines[shared.comm.gpu]

        def record() -> None:
            shared.last = shared.last if timeline.capturing else timeline.record()

        def group() -> Any:
            return shared.comm.group(*buffers, timeline.stream)

        return [] if stage else [Call(group, timeline, prepares=True), Call(record, timeline)]

    def cancel(self) -> None:
        self._shared.release()
