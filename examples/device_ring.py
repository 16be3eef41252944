"""One long-running kernel simulates many worlds, and streams their results out as it goes.

Each block is a world of Conway's Life, and pushes its population after every generation. At the end
it asks the host to fetch its cells. The host reads the first results long before the last exist.

    python examples/device_ring.py
"""

import numpy as np
from libraries import ARRAY_LIBRARIES

import convertor

if len(ARRAY_LIBRARIES) == 1:
    print("this example needs a GPU")
    raise SystemExit

import cupy

WORLDS, SIDE, GENERATIONS = 16, 32, 2000
CENSUS = np.dtype([("world", "i4"), ("generation", "i4"), ("population", "i4")])

life = cupy.RawKernel(
    convertor.Ring.header()
    + """
    struct Census { int world, generation, population; };

    extern "C" __global__ void life(
        convertor::Ring ring, char* worlds, int generations, int on_host, int on_device)
    {
        const int x = threadIdx.x, y = threadIdx.y, side = blockDim.x, world = blockIdx.x;
        const bool leads = x == 0 && y == 0;
        char* cells = worlds + world * side * side;
        for (int generation = 0; generation < generations; generation++) {
            int around = 0;
            for (int i = 0; i < 9; i++)
                around += cells[(y + side - 1 + i / 3) % side * side +
                                (x + side - 1 + i % 3) % side];
            const bool lives = around == 3 || (around == 4 && cells[y * side + x]);
            const Census census = {world, generation, __syncthreads_count(lives)};
            cells[y * side + x] = lives;
            if (__syncthreads_or(leads && ring.push(census) != convertor::ok))
                return;  // the host has closed the ring, or gone silent
        }
        convertor::Ticket ticket;
        const int at = world * side * side;
        if (leads && ring.copy(on_host, at, on_device, at, side * side, ticket) == convertor::ok)
            ring.wait(ticket);
    }""",
    "life",
)

cells = np.random.default_rng(0).integers(0, 2, (WORLDS, SIDE, SIDE), "i1")
worlds, last = cupy.array(cells), np.empty_like(cells)
populations, batches = np.full((GENERATIONS, WORLDS), -1), 0
with convertor.Ring(CENSUS, capacity=1024) as ring:
    numbers = GENERATIONS, ring.register(last), ring.register(worlds)
    ring.launch(life, (WORLDS,), (SIDE, SIDE), (worlds, *map(np.int32, numbers)))
    for batch in ring:
        populations[batch["generation"], batch["world"]] = batch["population"]
        batches += 1

for generation in range(GENERATIONS):
    rows = sum(np.roll(cells, shift, 1) for shift in (-1, 0, 1))
    around = sum(np.roll(rows, shift, 2) for shift in (-1, 0, 1))
    cells = ((around == 3) | (around == 4) & (cells == 1)).astype("i1")
    if not np.array_equal(populations[generation], cells.sum(axis=(1, 2))):
        raise SystemExit(f"generation {generation} differs from NumPy's")
if not np.array_equal(last, cells):
    raise SystemExit("the last cells differ from NumPy's")
print(f"{populations.size} records in {batches} batches, and the last cells, are intact")
