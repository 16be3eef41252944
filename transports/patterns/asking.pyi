from collections.abc import Callable
from typing import Any, final

from ..core.argument import Options
from ..node.context import Context
from ..plans.public import Plan
from ..plans.reading import Reading
from ..plans.table import Table

_Make = Callable[[tuple[Any, ...], Context, Reading | None], Table]

@final
class Asker:
    context: Context
    def __init__(self, context: Context) -> None: ...

def asker_of(comm: Any) -> Asker: ...
def options_of(comm: Any) -> Options: ...
def connected(asker: Asker, options: Options) -> Any: ...
def ask_pattern(
    comm: Any,
    geometry: type,
    values: tuple[Any, ...],
    arrays: Any,
    stream: Any,
    via: Any,
    make: _Make,
) -> Plan: ...
def ask_plan(plan: Plan, values: tuple[Any, ...], arrays: Any, make: _Make) -> Plan: ...
