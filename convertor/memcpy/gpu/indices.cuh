// Checks the indices of one axis, and adds what they stand for to a list of int64. It is given:
//
//   INDEX      their type
//   THREADS    the size of a block

typedef struct {
    i64* list;
    const char* indices;
    u64 unused;
} Ends;

typedef struct {
    i64 count, stride;  // of the indices
    i64 length, step;   // of the axis
    i64 wrap;           // what a negative index counts from; 0 for an unsigned type
    i64 origin;         // what the first axis adds to
    i64 is_first;
    char* has_failed;  // in host memory
} Job;

extern "C" __global__ void __launch_bounds__(THREADS) move(const Ends ends, const Job job)
{
    const i64 i = (i64)BLOCK * THREADS + THREAD;
    if (i >= job.count)
        return;
    const i64 given = *(const INDEX*)(ends.indices + i * job.stride);
    const i64 index = given < 0 ? given + job.wrap : given;
    if (index < 0 || index >= job.length)
        *job.has_failed = 1;
    ends.list[i] = (job.is_first ? job.origin : ends.list[i]) + index * job.step;
}
