from collections.abc import Callable
from typing import Any

from .methods import Method

def method(
    row: Method, theirs: Callable[..., Any], parameters: list[str]
) -> Callable[..., Any]: ...
