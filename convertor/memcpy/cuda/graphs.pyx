"""Keeps the memory of captured moves for as long as their graph lives."""

from libc.stdint cimport uintptr_t

from cuda.bindings import driver

from .errors import checked


cdef class Graph:
    """The memory that a captured graph needs, until CUDA has `destroyed` it and all its copies."""

    cdef list memory
    cdef int destroyed


cdef dict graphs = {}  # by the number of their capture


cdef void on_destruction(void *flag) noexcept nogil:
    """CUDA calls this on a thread of its own, which must not wait for the GIL or free memory."""
    (<int *>flag)[0] = 1


def keep(uintptr_t stream, list memory):
    """Give memory to the graph that a stream is being captured into."""
    _, number, captured, *_ = checked(*driver.cuStreamGetCaptureInfo(stream))
    cdef Graph graph = graphs.get(int(number))
    if graph is None:
        release()
        graph = graphs[int(number)] = Graph()
        graph.memory = []
        flags = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        flag, call = <uintptr_t>&graph.destroyed, <uintptr_t>on_destruction
        (user_object,) = checked(*driver.cuUserObjectCreate(flag, call, 1, flags))
        flags = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        checked(*driver.cuGraphRetainUserObject(captured, user_object, 1, flags))
    graph.memory.extend(memory)


def release():
    """Drop the memory of the graphs that are gone."""
    for number, graph in list(graphs.items()):
        if (<Graph>graph).destroyed:
            graphs.pop(number, None)
