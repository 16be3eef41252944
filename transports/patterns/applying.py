"""`apply` for the plan of a pattern."""

from typing import Any

from convertor.memory.array import Array
from convertor.messages.allocating import dense_strides, new_array
from convertor.messages.arrays import as_array
from convertor.tables import Operation

from ..plans.public import SUM, Plan
from ..plans.reading import flattened
from ..plans.results import new_copy
from .fields import Direction
from .forms import Form
from .graph import Graph


def applied(
    plan: Plan,
    arrays: tuple[Any, ...],
    forms: tuple[Form, ...],
    direction: Direction,
    graph: Graph,
) -> Any:
    """The results for some arrays, of a plan whose own have some forms."""
    given = list(flattened(arrays))
    if len(forms) == 1:
        results = list(map(new_copy, given))
        plan(results)
        return forms[0].grouped(results)

    is_reversed, (operation, zeroes_sends) = direction
    check_starts_from_zeros(operation)
    sides = plan._given[: forms[0].size], plan._given[forms[0].size :]
    if len(given) != len(sides[is_reversed]):
        count, name = len(sides[is_reversed]), forms[is_reversed].name
        raise ValueError(f"apply takes only {name}, which has {count} array(s); got {len(given)}")
    libraries = {_kind(as_array(each, "an array")): each for each in given}
    zeroed = is_reversed or operation is not None or not all(each.covers for each in graph.cells)
    results = []
    for original in sides[not is_reversed]:
        array = as_array(original, "an array")
        like = libraries.get(_kind(array), original)
        results.append(new_array(like, array.shape, dense_strides(array), zeroed))
    given = list(map(new_copy, given)) if zeroes_sends else given
    plan(*((results, given) if is_reversed else (given, results)))
    return forms[not is_reversed].grouped(results)


def check_starts_from_zeros(operation: Operation | None) -> None:
    """Refuse an operation whose result would depend on more than the side that is read."""
    if operation not in (None, SUM):
        raise ValueError(
            f"apply starts from zeros, so op must be a sum or none, not {operation.name!r}"
        )


def _kind(array: Array) -> tuple[object, object]:
    return array.pointer.device, array.dtype
