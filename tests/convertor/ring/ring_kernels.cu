// The kernels of test_ring.py. Each leaves what it last heard from the ring in `outcome`.
using convertor::ok;
using convertor::Ring;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)

struct Record {
    u64 number, square, inverse;
};

// outcome[status] counts the threads that ended with it, and outcome[4] the records.
KERNEL count(Ring ring, u64 records, u64* outcome)
{
    convertor::Status status = ok;
    for (u64 n = THREAD; n < records && status == ok; n += THREADS)
        if ((status = ring.push(Record{n, n * n, ~n})) == ok)
            atomicAdd(outcome + 4, 1);
    atomicAdd(outcome + status, 1);
}

// Gives up at once while the ring is full, and tries again.
KERNEL count_impatiently(Ring ring, u64 records, u64* outcome)
{
    const long long start = clock64();
    for (u64 n = THREAD; n < records && clock64() - start < 40000000000ll;) {
        const convertor::Status status = ring.within(0).push(Record{n, n * n, ~n});
        atomicAdd(outcome + status, 1);
        n += status == ok ? THREADS : 0;
    }
}

KERNEL echo(Ring ring, u64* outcome)
{
    convertor::Status status;
    for (u64 n; (status = ring.pop(n)) == ok && (status = ring.push(Record{n, n * n, ~n})) == ok;) {}
    atomicAdd(outcome + status, 1);
}

KERNEL echo_blocks(Ring ring, unsigned char* spare, int nbytes, u64* outcome)
{
    unsigned char* mine = spare + (u64)blockIdx.x * nbytes;
    convertor::Status status;
    while ((status = ring.pop_block(mine)) == ok) {
        for (int i = threadIdx.x; i < nbytes; i += blockDim.x)
            mine[i] = ~mine[i];
        if ((status = ring.push_block(mine)) != ok)
            break;
    }
    atomicAdd(outcome + status, 1);
}

KERNEL until_closed(Ring ring, u64* outcome)
{
    for (const long long start = clock64(); clock64() - start < 40000000000ll;)
        if (ring.is_closed())
            return (void)atomicAdd(outcome + convertor::closed, 1);
}

// Fetches each row of region 0 into `row` (region 1), doubles it, and stores it in region 2.
KERNEL double_rows(Ring ring, int rows, int length, int* row, int step, u64* outcome)
{
    __shared__ convertor::Status status;
    convertor::Ticket ticket;
    const u64 nbytes = 4 * length;
    for (int r = 0; r < rows; r++) {
        if (threadIdx.x == 0 && (status = ring.copy(1, 0, 0, r * nbytes, nbytes, ticket)) == ok)
            status = ring.wait(ticket);
        __syncthreads();
        if (status != ok)
            break;
        for (int i = threadIdx.x; i < length; i += blockDim.x)
            row[i * step] *= 2;
        __syncthreads();
        if (threadIdx.x == 0 && (status = ring.copy(2, r * nbytes, 1, 0, nbytes, ticket)) == ok) {
            const long long start = clock64();
            while ((status = ring.test(ticket)) == convertor::timed_out && clock64() - start < 20000000000ll) {}
        }
        __syncthreads();
        if (status != ok)
            break;
        __syncthreads();
    }
    if (threadIdx.x == 0)
        atomicAdd(outcome + status, 1);
}

KERNEL ask(Ring ring, int dst, u64 dst_offset, int src, u64 src_offset, u64 nbytes, int waiting, u64* outcome)
{
    convertor::Ticket ticket;
    convertor::Status status = nbytes ? ring.copy(dst, dst_offset + THREAD * nbytes, src, src_offset + THREAD * nbytes, nbytes, ticket)
                                      : ring.copy(dst, src, ticket);
    atomicAdd(outcome + (status == ok && waiting ? ring.wait(ticket) : status), 1);
}
