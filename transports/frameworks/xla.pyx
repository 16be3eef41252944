"""The handlers of XLA's custom call for a step. They declare what they need of its stable C ABI.

The call's attributes are `places` and `table`. A place k from 0 up is its operand k, and ~k is its
result k. There is one for each of the plan's arrays.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free, malloc

from ..plans.caller cimport RUN, Caller, Handle, Operand
from ..plans.table cimport CURRENT_STREAM

cdef enum:
    METADATA = 1  # XLA_FFI_Extension_Metadata
    INTERNAL = 13  # XLA_FFI_Error_Code_INTERNAL
    PLACES = 0  # the attributes are sorted by name
    TABLE = 1


cdef struct Extension:  # XLA_FFI_Metadata_Extension, if it is of that kind
    size_t size
    int kind
    Extension *next
    Metadata *metadata


cdef struct Version:
    size_t size
    void *extension
    int major, minor


cdef struct Metadata:
    size_t size
    Version version
    uint32_t traits


cdef struct NewError:  # XLA_FFI_Error_Create_Args
    size_t size
    void *extension
    const char *message
    int code


cdef struct GetStream:  # XLA_FFI_Stream_Get_Args
    size_t size
    void *extension
    void *context
    void *stream


cdef struct Api:
    size_t size
    void *extension
    Version version
    void *internal
    void *(*new_error)(NewError *) noexcept nogil
    void *unused[3]
    void *(*get_stream)(GetStream *) noexcept nogil


cdef struct Buffer:
    size_t size
    void *extension
    int dtype
    void *data
    int64_t rank
    Py_ssize_t *shape


cdef struct Buffers:  # XLA_FFI_Args and XLA_FFI_Rets
    size_t size
    void *extension
    int64_t count
    void *types
    Buffer **items


cdef struct Numbers:  # XLA_FFI_Array
    int dtype
    size_t count
    int64_t *values


cdef struct Attributes:
    size_t size
    void *extension
    int64_t count
    void *types
    void *names
    Numbers **items


cdef struct Frame:  # XLA_FFI_CallFrame
    size_t size
    Extension *extension
    Api *api
    void *context
    int stage
    Buffers operands, results
    Attributes attributes


cdef void *on_host(Frame *frame) noexcept nogil:
    return NULL if answers_metadata(frame) else step(frame, CURRENT_STREAM)


cdef void *on_gpu(Frame *frame) noexcept nogil:
    if answers_metadata(frame):
        return NULL
    cdef GetStream asked = GetStream(sizeof(GetStream), NULL, frame.context, NULL)
    cdef void *error = frame.api.get_stream(&asked)
    return error if error else step(frame, asked.stream)


cdef bint answers_metadata(Frame *frame) noexcept nogil:
    """XLA's first call only asks for the version of its ABI that a handler needs."""
    if frame.extension == NULL or frame.extension.kind != METADATA:
        return False
    frame.extension.metadata.version = Version(sizeof(Version), NULL, 0, 1)
    frame.extension.metadata.traits = 0
    return True


cdef void *step(Frame *frame, void *stream) noexcept nogil:
    cdef const Numbers *places = frame.attributes.items[<int>PLACES]
    cdef Handle *handle = <Handle *>frame.attributes.items[<int>TABLE].values[0]
    cdef Operand *operands = <Operand *>malloc((1 + places.count) * sizeof(Operand))
    cdef const Buffer *buffer
    cdef int64_t place
    cdef size_t i
    if operands == NULL:
        return new_error(frame, "MemoryError")
    for i in range(places.count):
        place = places.values[i]
        buffer = frame.operands.items[place] if place >= 0 else frame.results.items[~place]
        operands[i] = Operand(buffer.data, "", buffer.rank, buffer.shape, NULL, place >= 0, NULL)
    cdef int answer = (<Caller>handle.caller).call(RUN, places.count, operands, NULL, stream, False)
    free(operands)
    return new_error(frame, (<Caller>handle.caller).error_text()) if answer < 0 else NULL


cdef void *new_error(Frame *frame, const char *message) noexcept nogil:
    cdef NewError error = NewError(sizeof(NewError), NULL, message, INTERNAL)
    return frame.api.new_error(&error)


HANDLERS = {  # by platform
    "cpu": PyCapsule_New(<void *>on_host, NULL, NULL),
    "CUDA": PyCapsule_New(<void *>on_gpu, NULL, NULL),
}
