# A call to one of mpi4py's methods, whose arguments are read and replaced on the way there.

from cpython.object cimport PyObject

cdef extern from "Python.h":
    object PyObject_VectorcallDict(callable, PyObject **arguments, size_t count, PyObject *keywords)


cdef enum:
    MOST_ARGUMENTS = 6


cdef struct Call:
    PyObject *arguments[MOST_ARGUMENTS]  # those given by position, with the communicator first
    Py_ssize_t count
    PyObject *keywords  # a dict


cdef inline given(Call *call, Py_ssize_t place, name, default=None):
    if place < call.count:
        return <object>call.arguments[place]
    return (<dict>call.keywords).get(name, default) if <dict>call.keywords else default


cdef inline replace(Call *call, Py_ssize_t place, name, value):
    """Change an argument to a value that the caller keeps alive."""
    if place < call.count:
        call.arguments[place] = <PyObject *>value
    elif name in <dict>call.keywords:
        (<dict>call.keywords)[name] = value


cdef inline bint binds_to(Call *call, list parameters, Py_ssize_t by_position) except -1:
    """Whether each argument has a parameter of its own, and the first are given `by_position`."""
    if not by_position <= call.count <= len(parameters):
        return False
    for name in <dict>call.keywords:
        if name not in parameters[call.count :]:
            return False
    return True


cdef inline forward(Call *call, method):
    return PyObject_VectorcallDict(method, call.arguments, call.count, call.keywords)
