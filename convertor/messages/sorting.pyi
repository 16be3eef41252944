from typing import Any

import numpy as np

from .recipes import Runs

def rows_by_key(keys: np.ndarray[Any, Any], size: int) -> list[tuple[int, Any | Runs]] | None: ...
