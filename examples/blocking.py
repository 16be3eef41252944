"""How the examples divide a grid among the ranks."""


def block_of(cart, shape):
    """This rank's cells, as a slice for each axis. Blocks differ by at most one cell a side."""
    return tuple(
        slice(length * at // count, length * (at + 1) // count)
        for length, at, count in zip(shape, cart.coords, cart.dims, strict=True)
    )
