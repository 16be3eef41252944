from typing import Any

def migrate(
    comm: Any, destinations: Any, *arrays: Any, overwrite: bool = False, drop: bool = False
) -> tuple[Any, ...]: ...
