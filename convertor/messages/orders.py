"""The order in which an array's elements travel."""

from datatypes.arguments import choice
from datatypes.grids import ORDERS

Numbers = tuple[int, ...]


def as_order(order: object) -> str:
    """What a user's `order=` names: "C", "F" or "K"."""
    return choice("order", order, {**ORDERS, "K": None})


def in_memory_order(shape: Numbers, strides: Numbers) -> tuple[Numbers, Numbers]:
    """The shape and strides with the axes in the order that `numpy.ravel(a, "K")` gives them."""
    steps = [abs(stride) * (length > 1) for length, stride in zip(shape, strides, strict=True)]
    axes: list[int] = []  # the outermost first
    for axis in reversed(range(len(shape))):
        # It goes inside the axes with longer steps. A step of 0 decides nothing, as in NumPy.
        place = 0
        for number, other in enumerate(axes, 1):
            if steps[axis] and steps[other]:
                if steps[other] <= steps[axis]:
                    break
                place = number
        axes.insert(place, axis)
    return tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes)


def needs_order(shape: Numbers, strides: Numbers) -> ValueError:
    return ValueError(
        f"an array of shape {shape} with strides {strides} does not lie in C order, so its "
        'elements need an order: "C" or "F" for that logical order, or "K" for the order in '
        "memory, as mpi4py sends them. Pass it as order= to wrap, connect or Region"
    )
