"""The launch of a job's kernel."""

from array import array

import cupy

from ..kernels.plan import Job, Plan

launch_kernel = cupy.cuda.driver.launchKernel


class Launch:
    """A kernel with its arguments. RawKernel takes several times as long, to convert them."""

    __slots__ = ("_address", "_job", "_parameters")

    def __init__(self, job: Job, user: int, packed: int, packing: bool) -> None:
        ends = user + job.user, packed + job.packed
        # The addresses of the kernel's two parameters, and then the first of them, `Ends`.
        parameters = array("q", (0, job.parameter.buffer_info()[0], *ends, packing))
        self._job, self._parameters, self._address = job, parameters, parameters.buffer_info()[0]
        parameters[0] = self._address + 16

    def on(self, stream: int) -> None:
        function, blocks, slabs, threads, _, _, _, _ = self._job
        launch_kernel(function, blocks, slabs, 1, threads, 1, 1, 0, stream, self._address, 0)


def window(plan: Plan, user: int, packed: int, start: int, nbytes: int, packing: bool) -> Launch:
    """The move of `nbytes` from the packed position `start`, which is at `packed`."""
    return Launch(plan.job(start, nbytes, plan.word(user, packed, start)), user, packed, packing)
