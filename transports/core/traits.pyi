from typing import Any, TypeVar

_Type = TypeVar("_Type")

LONGS: frozenset[str]

def sound_type(datatype: _Type) -> _Type: ...
def with_sound_types(message: Any) -> Any: ...
