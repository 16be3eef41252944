from typing import Any

from typing_extensions import disjoint_base

from ..core.transfer import Transfer
from .table import Table

@disjoint_base
class Exchange(Transfer):
    _table: Table | None
    _application: Any
    _adjoint: Any
    _caller: Any
    _given: tuple[Any, ...]
    def _prepare(self, table: Table) -> None: ...
    def Start(self, *arrays: Any) -> None: ...
    def __call__(self, *arrays: Any) -> None: ...

named: dict[str, Any]
