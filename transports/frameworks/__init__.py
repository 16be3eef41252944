"""Plans in compiled code. An adapter is imported when its framework first turns up."""

import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from convertor.messages.protocols import framework_of

from ..plans.public import Plan
from ..plans.reading import flattened

_apply_in_own_library = Plan._apply


def get_include() -> str:
    """The folder of `transports.h`, by which C, C++ and Cython run the steps of a plan."""
    return str(Path(__file__).parents[1] / "include")


@cache
def _adapter(framework: str) -> Any:
    return import_module(f".{framework}", __name__)


def _apply(plan: Plan, arrays: tuple[Any, ...]) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        from .torch import traced  # as a statement, which Dynamo follows

        return traced(plan, arrays)
    if torch is not None or "jax" in sys.modules:
        given = flattened(arrays)
        for each in given or plan._given or ():  # where a plan has only the framework's name
            if name := each if type(each) is str and not given else framework_of(each):
                return _adapter(name).apply(plan, given)
    return _apply_in_own_library(plan, arrays)


def _numba_type(_: Plan) -> Any:
    return _adapter("numba").PLAN


Plan._apply = _apply  # type: ignore[method-assign, assignment]
Plan._numba_type_ = property(_numba_type)  # type: ignore[attr-defined]
