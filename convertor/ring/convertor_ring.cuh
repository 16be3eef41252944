// The device's side of `convertor.Ring`, for NVRTC and nvcc. It needs sm_70 and includes nothing.
//
//     __global__ void kernel(convertor::Ring ring) {
//         if (ring.push(record) != convertor::ok) return;
//     }
//
// Slots are in mapped pinned memory. PCIe has no atomics, so each word there has one writer: the
// host writes a queue's limit, and a slot's holder its stamp, after a system-scope fence. Threads
// claim slots by atomics in device memory, and only one at a time reads the limit across the bus.
// A thread takes a slot only when one is certain, so one that gives up leaves no hole.
#ifndef CONVERTOR_RING_CUH
#define CONVERTOR_RING_CUH

namespace convertor {

typedef unsigned long long Count;
typedef Count Ticket;  // of a copy

enum Status {
    ok,
    timed_out,  // this queue has stood still for the ring's timeout; nothing has been moved
    closed,     // by the host
    wrong_size  // the type's size is not that of the ring's dtype
};

namespace detail {

#define CONVERTOR_INLINE __device__ __forceinline__

const Count CLOSED = 1ull << 63;  // a bit of a queue's limit
const unsigned LONGEST_NAP = 2048;  // in nanoseconds

CONVERTOR_INLINE void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
CONVERTOR_INLINE Count load(const Count* word) { return *(const volatile Count*)word; }

CONVERTOR_INLINE Count now()
{
    Count nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// The link has no atomics, so threads settle their claims among themselves, in device memory.
struct Claims {
    Count limit;    // the host's, as last seen
    Count credits;  // taken, and for a moment also those that will be given back
    Count tickets;
    Count polling;  // one thread reads across the link for all
};

// Slots in host memory. The host alone writes `limit`, and the slot's holder alone its stamp.
// Mirrors `Queue` in queue.pxi.
struct Queue {
    char* slots;
    Count* stamps;       // 1 + the last ticket that the device has finished with
    const Count* limit;  // tickets below it are the device's to use
    Claims* claims;
    Count capacity, record_bytes;

    CONVERTOR_INLINE char* slot(Ticket ticket) const
    {
        return slots + ticket % capacity * record_bytes;
    }

    CONVERTOR_INLINE void finish(Ticket ticket) const
    {
        fence();
        *(volatile Count*)(stamps + ticket % capacity) = ticket + 1;
    }

    // The limit, from the host unless another thread is fetching it, in which case this one naps.
    CONVERTOR_INLINE Count poll(unsigned nap) const
    {
        if (load(&claims->polling) || atomicExch(&claims->polling, 1)) {
            __nanosleep(nap);
            return load(&claims->limit);
        }
        Count seen;
        asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(seen) : "l"(limit) : "memory");
        atomicMax(&claims->limit, seen);
        atomicExch(&claims->polling, 0);
        return seen;
    }

    // Waits until `succeeds(limit)`. The deadline moves whenever the host does.
    template <class Attempt>
    CONVERTOR_INLINE Status await(Count timeout, bool draining, Attempt succeeds) const
    {
        Count seen = load(&claims->limit), since = 0;
        for (unsigned nap = 32; !succeeds(seen); nap = min(2 * nap, LONGEST_NAP)) {
            // A credit that is about to be given back may hide a last record from a consumer.
            if ((seen & CLOSED) && !(draining && load(&claims->tickets) < (seen & ~CLOSED)))
                return closed;
            if (since && now() - since >= timeout)
                return timed_out;
            const Count earlier = seen;
            seen = poll(nap);
            if (!since || seen != earlier)
                since = now();
        }
        return ok;
    }

    // A ticket is drawn only once a slot is certain, so a thread that gives up leaves no hole.
    // One that is `draining` the queue may go on after it has been closed.
    CONVERTOR_INLINE Status claim(Count timeout, bool draining, Ticket& ticket) const
    {
        const Status status = await(timeout, draining, [&](Count seen) {
            const Count end = draining ? seen & ~CLOSED : seen & CLOSED ? 0 : seen;
            if (load(&claims->credits) >= end)
                return false;
            if (atomicAdd(&claims->credits, 1) < end)
                return true;
            atomicAdd(&claims->credits, ~0ull);
            return false;
        });
        if (status == ok)
            ticket = atomicAdd(&claims->tickets, 1);
        return status;
    }
};

struct Request {
    Count dst, dst_offset, src, src_offset, nbytes;
};

template <class Word>
CONVERTOR_INLINE bool copy_as(void* to, const void* from, Count nbytes, unsigned thread, unsigned threads)
{
    if (((Count)to | (Count)from | nbytes) % sizeof(Word))
        return false;
#pragma unroll 4
    for (Count i = thread; i < nbytes / sizeof(Word); i += threads)
        ((Word*)to)[i] = ((const Word*)from)[i];
    return true;
}

}  // namespace detail

// Pass it by value. Any number of threads may use it at once.
struct Ring {
    detail::Queue out, in, requests;
    Count timeout;   // in nanoseconds
    Count* gave_up;  // tells the host of a time-out, unless it is null

    // The same ring with another timeout, whose passing is for the kernel alone to deal with.
    // With 0, a call looks at the host once.
    CONVERTOR_INLINE Ring within(Count nanoseconds) const
    {
        return Ring{out, in, requests, nanoseconds, nullptr};
    }

    // For a kernel that does not wait for long stretches. Others learn it from a status.
    CONVERTOR_INLINE bool is_closed() const { return out.poll(0) & detail::CLOSED; }

    // One record to the host, from this thread. It waits while the ring is full.
    template <class Record> CONVERTOR_INLINE Status push(const Record& record) const
    {
        Ticket ticket;
        return sizeof(Record) == out.record_bytes ? put(out, record, ticket) : wrong_size;
    }

    // One record from the host, which goes to this thread alone. It waits while there is none.
    template <class Record> CONVERTOR_INLINE Status pop(Record& record) const
    {
        if (sizeof(Record) != in.record_bytes)
            return wrong_size;
        Ticket ticket;
        const Status status = noted(in.claim(timeout, true, ticket));
        if (status == ok) {
            detail::fence();
            record = *(const Record*)in.slot(ticket);
            in.finish(ticket);
        }
        return status;
    }

    // Likewise for a large record in global or shared memory. All threads of the block must call
    // these with the same address, and all get the same status.
    CONVERTOR_INLINE Status push_block(const void* record) const
    {
        return by_block(out, (void*)record, false);
    }

    CONVERTOR_INLINE Status pop_block(void* record) const { return by_block(in, record, true); }

    // Asks the host to copy between two registered regions: whole, or by their packed bytes.
    // What this thread has written so far, or its block before a __syncthreads, is copied.
    CONVERTOR_INLINE Status copy(int dst, int src, Ticket& ticket) const
    {
        return copy(dst, 0, src, 0, ~0ull, ticket);
    }

    CONVERTOR_INLINE Status copy(
        int dst, Count dst_offset, int src, Count src_offset, Count nbytes, Ticket& ticket) const
    {
        return put(requests, detail::Request{(Count)dst, dst_offset, (Count)src, src_offset, nbytes}, ticket);
    }

    // Once it is ok, this thread sees the copied bytes, and so does its block after a __syncthreads.
    CONVERTOR_INLINE Status wait(Ticket ticket) const
    {
        // The host frees a request's slot when it has served it.
        const Status status = requests.await(timeout, false, [&](Count seen) {
            return (seen & ~detail::CLOSED) > ticket + requests.capacity;
        });
        detail::fence();
        return noted(status);
    }

    // `wait` without waiting: timed_out while the copy is not complete.
    CONVERTOR_INLINE Status test(Ticket ticket) const { return within(0).wait(ticket); }

private:
    CONVERTOR_INLINE Status noted(Status status) const
    {
        if (status == timed_out && gave_up)
            *(volatile Count*)gave_up = 1;  // all threads write the same
        return status;
    }

    template <class Record>
    CONVERTOR_INLINE Status put(const detail::Queue& queue, const Record& record, Ticket& ticket) const
    {
        const Status status = noted(queue.claim(timeout, false, ticket));
        if (status == ok) {
            *(Record*)queue.slot(ticket) = record;
            queue.finish(ticket);
        }
        return status;
    }

    CONVERTOR_INLINE Status by_block(const detail::Queue& queue, void* record, bool popping) const
    {
        __shared__ Ticket claimed;
        __shared__ Status outcome;
        const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
        const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        if (thread == 0) {
            outcome = noted(queue.claim(timeout, popping, claimed));
            detail::fence();
        }
        __syncthreads();
        const Status status = outcome;
        const Ticket ticket = claimed;
        if (status == ok) {
            void *to = popping ? record : queue.slot(ticket), *from = popping ? queue.slot(ticket) : record;
            const Count nbytes = queue.record_bytes;
            if (!detail::copy_as<uint4>(to, from, nbytes, thread, threads) &&
                !detail::copy_as<unsigned>(to, from, nbytes, thread, threads))
                detail::copy_as<char>(to, from, nbytes, thread, threads);
        }
        __syncthreads();
        if (status == ok && thread == 0)
            queue.finish(ticket);
        return status;
    }
};

#undef CONVERTOR_INLINE

}  // namespace convertor

#endif
