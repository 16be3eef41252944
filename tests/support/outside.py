"""Outside modules for the tests."""

import ctypes

from convertor.memcpy import Copier
from tests.support.places import GPU


class Lazy:
    """A copy that happens only when it is waited for, which shows any wait that is missing."""

    def __init__(self, copy):
        self.copy = copy

    def test(self):
        return self.copy is None

    def wait(self):
        copy, self.copy = self.copy, None
        if copy:
            copy()


class Plain(Copier):
    name, priority = "plain", 60

    def __init__(self):
        self.nbytes = 0

    def copy(self, target, source, nbytes):
        self.nbytes += nbytes
        ctypes.memmove(target, source, nbytes)


class Late(Plain):
    name = "late"

    def copy(self, *segment):
        return Lazy(lambda: Plain.copy(self, *segment))


class Listed(Plain):
    name = "listed"

    def copy_many(self, *lists):
        return Lazy(lambda: Plain.copy_many(self, *lists))


class Sloppy(Plain):
    """It copies whole words."""

    name = "sloppy"

    def copy(self, target, source, nbytes):
        super().copy(target, source, nbytes + -nbytes % 4)


class Cuda(Copier):
    name, priority = "by-cuda", 45
    memories = (("host", GPU), (GPU, "host"), (GPU, GPU))

    def __init__(self):
        import cupy

        self.cuda, self.stream, self.nbytes = cupy.cuda, cupy.cuda.Stream(non_blocking=True), 0

    def copy(self, target, source, nbytes):
        runtime, self.nbytes = self.cuda.runtime, self.nbytes + nbytes
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, self.stream.ptr)
        return Lazy(self.stream.synchronize)
