// A warp goes through one tile of rows in order, and adds each to the tally for its key and tile.
// Without `order`, that counts them. From the sums of those counts, it gives each row its place.
// All keys that are out of range count as `size`.
extern "C" __global__ void place_rows(const long long* keys, long long count, long long size,
                                      long long rows, volatile long long* tallies, long long* order)
{
    const long long tile = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    const long long tiles = (count + rows - 1) / rows, end = min(count, (tile + 1) * rows);
    const unsigned lane = threadIdx.x % 32, all = ~0u;
    for (long long row = tile * rows + lane; row - lane < end; row += 32) {
        const long long key = row >= end ? -1 : keys[row] >= 0 && keys[row] < size ? keys[row] : size;
        unsigned alike = 0;  // the lanes that have this one's key
        for (unsigned left = __ballot_sync(all, key >= 0); left;) {
            const bool same = key == __shfl_sync(all, key, __ffs(left) - 1);
            const unsigned lanes = __ballot_sync(all, same);
            alike = same ? lanes : alike;
            left &= ~lanes;
        }
        const long long first = alike ? tallies[key * tiles + tile] : 0;
        const int before = __popc(alike & ((1u << lane) - 1));
        __syncwarp();
        if (alike && !before)
            tallies[key * tiles + tile] = first + __popc(alike);
        if (alike && order)
            order[first + before] = row;
        __syncwarp();
    }
}
