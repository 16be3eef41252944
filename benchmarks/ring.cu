// The kernels of ring.py.
using convertor::ok;
typedef unsigned long long u64;

extern "C" __global__ void echo(convertor::Ring ring)
{
    for (u64 n; ring.pop(n) == ok && ring.push(n + 1) == ok;) {}
}

extern "C" __global__ void once(u64 n, u64* out) { *out = n + 1; }

extern "C" __global__ void large(convertor::Ring ring, const char* records, int count, int nbytes)
{
    for (u64 n = blockIdx.x; n < count && ring.push_block(records + n * nbytes) == ok;)
        n += gridDim.x;
}

extern "C" __global__ void small(convertor::Ring ring, const u64* records, int count, int)
{
    for (int n = blockIdx.x * blockDim.x + threadIdx.x; n < count && ring.push(records[n]) == ok;)
        n += gridDim.x * blockDim.x;
}

extern "C" __global__ void ask(convertor::Ring ring, int count)
{
    convertor::Ticket ticket;
    while (count-- && ring.copy(0, 1, ticket) == ok && ring.wait(ticket) == ok) {}
}
