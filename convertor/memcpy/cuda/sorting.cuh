// A stable counting sort of row numbers by keys of the type KEY, in three STAGEs.
//
// A warp goes through one tile of rows in order. There is a tally for each bucket and tile. A row's
// bucket is its key, or `size` for a negative key, or `size + 1` for any other that is no rank.

enum { COUNT, SUM, PLACE };

typedef long long i64;

struct Ends {
    volatile i64* tallies;  // by bucket and tile; and last, how much of `order` is given out
    const char* keys;
    i64 unused;
};

struct Job {
    i64 count, stride;  // of the keys
    i64 size, home;
    i64 tile_rows, tiles;
    i64* totals;  // on the host. For each bucket, its number of rows and its start in `order`.
    // The rest is for PLACE.
    const i64* rows;  // that the keys are for, or null
    i64* order;       // the groups of all keys but `home`
    i64* stayers;     // the rows of `home`
    i64* leavers;     // all other rows; or null, if the stayers are wanted whole and in order
    i64 staying, fillers;  // with `leavers`: how many stay, and how many of the last are wanted
};

static __device__ i64 bucket_of(KEY key, i64 size)
{
    if (!((double)key > -4e18 && key < size && key == (KEY)(i64)key))
        return size + 1;
    return (i64)key < 0 ? size : (i64)key;
}

// COUNT adds each row to its tally. PLACE finds in that tally where the row goes.
static __device__ void walk_tile(const Ends& ends, const Job& job)
{
    const i64 tile = ((i64)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    const unsigned lane = threadIdx.x % 32, all = ~0u, earlier = (1u << lane) - 1;
    if (tile >= job.tiles)
        return;
    volatile i64* const tallies = ends.tallies + tile;
    if (STAGE == COUNT) {
        for (i64 bucket = lane; bucket < job.size + 2; bucket += 32)
            tallies[bucket * job.tiles] = 0;
        if (tile == 0)
            tallies[(job.size + 2) * job.tiles] = 0;
        __syncwarp();
    }
    i64 stayed = tallies[job.home * job.tiles];
    const i64 end = min(job.count, (tile + 1) * job.tile_rows);
    for (i64 k = tile * job.tile_rows + lane; k - lane < end; k += 32) {
        const KEY* key = (const KEY*)(ends.keys + k * job.stride);
        const i64 bucket = k < end ? bucket_of(*key, job.size) : -1;
        const unsigned stayers = __ballot_sync(all, bucket == job.home);
        const bool leaves = bucket >= 0 && bucket != job.home;
        unsigned alike = 0;  // the lanes that leave for this one's bucket
        for (unsigned left = __ballot_sync(all, leaves); left;) {
            const bool same = bucket == __shfl_sync(all, bucket, __ffs(left) - 1);
            const unsigned lanes = __ballot_sync(all, same);
            alike = same ? lanes : alike;
            left &= ~lanes;
        }
        const i64 first = leaves ? tallies[bucket * job.tiles] : 0;
        __syncwarp();
        if (leaves && !(alike & earlier))
            tallies[bucket * job.tiles] = first + __popc(alike);
        __syncwarp();
        if (STAGE == PLACE && k < end) {
            const i64 row = job.rows ? job.rows[k] : k, before = stayed + __popc(stayers & earlier);
            if (leaves && bucket < job.size)
                job.order[first + __popc(alike & earlier)] = row;
            if (!leaves && !job.leavers)
                job.stayers[before] = row;
            if (leaves && job.leavers)
                job.leavers[k - before] = row;
            if (!leaves && job.leavers && job.staying - 1 - before < job.fillers)
                job.stayers[job.staying - 1 - before] = row;
        }
        stayed += __popc(stayers);
    }
    if (STAGE == COUNT && lane == 0)
        tallies[job.home * job.tiles] = stayed;
}

// A block turns one bucket's counts into the place of each tile's first row.
static __device__ void sum_bucket(const Ends& ends, const Job& job)
{
    __shared__ i64 sums[THREADS], start;
    const i64 bucket = blockIdx.x, share = (job.tiles + THREADS - 1) / THREADS;
    const i64 first = threadIdx.x * share, end = min(job.tiles, first + share);
    i64* const tallies = (i64*)ends.tallies + bucket * job.tiles;
    i64 own = 0;
    for (i64 tile = first; tile < end; tile++)
        own += tallies[tile];
    i64 sum = own;  // and that of the threads before this one
    for (unsigned distance = 1; distance < THREADS; distance *= 2) {
        sums[threadIdx.x] = sum;
        __syncthreads();
        sum += threadIdx.x >= distance ? sums[threadIdx.x - distance] : 0;
        __syncthreads();
    }
    if (threadIdx.x == THREADS - 1) {
        auto* given_out = (unsigned long long*)ends.tallies + (job.size + 2) * job.tiles;
        start = bucket < job.size && bucket != job.home ? atomicAdd(given_out, sum) : 0;
        job.totals[2 * bucket] = sum;
        job.totals[2 * bucket + 1] = start;
    }
    __syncthreads();
    for (i64 tile = first, place = start + sum - own; tile < end; tile++) {
        const i64 count = tallies[tile];
        tallies[tile] = place;
        place += count;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) move(const Ends ends, const Job job)
{
    if (STAGE == SUM)
        sum_bucket(ends, job);
    else
        walk_tile(ends, job);
}
