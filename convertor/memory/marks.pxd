# A mark is a random word that fills a host buffer, so that it shows how far another has written.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy


cdef inline void fill(char *buffer, int64_t nbytes, uint64_t mark) noexcept nogil:
    cdef int64_t length, done = 0
    while done + 8 <= min(nbytes, 512):  # a copy takes long to start
        memcpy(buffer + done, &mark, 8)
        done += 8
    if done < min(nbytes, 512):
        memcpy(buffer + done, &mark, nbytes - done)
        return
    while done < nbytes:
        length = min(done, nbytes - done, 8192)  # the source stays in L1
        memcpy(buffer + done, buffer, length)
        done += length


cdef inline int64_t written(
    const char *buffer, int64_t start, int64_t stop, uint64_t mark, int width
) noexcept nogil:
    """Where the trailing marks of a span begin, for a mark that repeats every 4 or 8 bytes."""
    while stop - 8 >= start and memcmp(buffer + stop - 8, &mark, 8) == 0:
        stop -= 8
    if width == 4 and stop - 4 >= start and memcmp(buffer + stop - 4, &mark, 4) == 0:
        stop -= 4
    return stop
