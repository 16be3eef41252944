"""A 27-point stencil on a periodic box, whose interior is computed during the exchange.

The program runs on the host and, where CuPy finds a GPU, on that too, also as a CUDA graph.

    mpiexec -n 2 python examples/halo_exchange.py
"""

import argparse
from functools import cache, partial

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import by_hand
import numpy as np
from mpi4py import MPI
from stopwatch import report

import transports

cart = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 3), [True] * 3)


@cache
def mean_of_27(xp):
    def on_host(*views):
        *terms, out = views
        np.add(terms[0], terms[1], out=out)
        for term in terms[2:]:
            out += term
        out /= 27

    names = [f"t{i}" for i in range(27)]
    inputs, code = ", ".join(f"T {name}" for name in names), f"out = ({' + '.join(names)}) / 27"
    return on_host if xp is np else xp.ElementwiseKernel(inputs, "T out", code)


def stencil(u, v, box):
    """The views that give the cells of a box of `v` from those around them in `u`."""
    shifted = (
        [slice(a + k - 1, b + k - 1) for (a, b), k in zip(box, way, strict=True)]
        for way in np.ndindex(3, 3, 3)
    )
    return *(u[*each] for each in shifted), v[*(slice(*each) for each in box)]


class Solver:
    def __init__(self, xp, u, halo):
        self.update, self.halo, v = mean_of_27(xp), halo, xp.zeros_like(u)
        whole, interior = [(1, n - 1) for n in u.shape], [(2, n - 2) for n in u.shape]
        shell = [
            [*interior[:axis], side, *whole[axis + 1 :]]
            for axis, n in enumerate(u.shape)
            for side in ((1, 2), (n - 2, n - 1))
        ]
        self.turns = [
            (a, [stencil(a, b, box) for box in (interior, *shell)]) for a, b in ((u, v), (v, u))
        ]

    def step(self):
        u, (interior, *shell) = self.turns[0]
        self.halo.Start(u)
        self.update(*interior)
        self.halo.Wait()
        for views in shell:
            self.update(*views)
        self.turns.reverse()


def replayed(xp, solver):
    """A step as one graph, of which there is one for each of the two arrays."""
    graphs, stream = {}, xp.cuda.get_current_stream()
    for _ in solver.turns:
        u = solver.turns[0][0]
        stream.begin_capture()
        solver.step()
        graphs[id(u)] = stream.end_capture()

    def step():
        graphs[id(solver.turns[0][0])].launch()
        solver.turns.reverse()

    return step


def my_part(box):
    for axis, (count, number) in enumerate(zip(cart.dims, cart.coords, strict=True)):
        box = np.array_split(box, count, axis)[number]
    return box


def serial_run(box, steps):
    for axis in [0, 1, 2] * steps:
        box = (np.roll(box, -1, axis) + box + np.roll(box, 1, axis)) / 3
    return box


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=32, help="cells along each edge")
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    if options.size < 3 * max(cart.dims):
        parser.error(f"--size must be at least {3 * max(cart.dims)}")
    box = np.random.default_rng(0).random((options.size,) * 3)
    expected = my_part(serial_run(box, options.steps))

    for xp in ARRAY_LIBRARIES:
        if xp is not np:
            xp.cuda.Stream().use()  # the default one cannot be captured
        start = xp.asarray(np.pad(my_part(box), 1))
        sends, receives = by_hand.halo_pieces(cart)
        halos = {
            "halo": transports.halo(cart, start),
            "by hand": by_hand.Exchange(xp, cart, start, sends, start, receives),
        }
        solvers = {name: Solver(xp, start.copy(), halo) for name, halo in halos.items()}
        steps = {name: solver.step for name, solver in solvers.items()}
        if xp is not np and cart.allreduce(" mpi" not in halos["halo"].explain(), MPI.LAND):
            steps["halo"](), steps["halo"]()  # which loads the kernels
            solvers["graph"], steps["graph"] = solvers["halo"], replayed(xp, solvers["halo"])

        is_right = True
        for name, step in steps.items():
            solvers[name].turns[0][0][...] = start
            for _ in range(options.steps):
                step()
            is_right &= xp.allclose(solvers[name].turns[0][0][1:-1, 1:-1, 1:-1], expected, 1e-12, 0)
        exchanges = {name: partial(halo, start) for name, halo in halos.items()}
        report(xp, is_right, {"a step": steps, "its exchange": exchanges})


if __name__ == "__main__":
    main()
