from typing import Any

import numpy as np

class Caller:
    address: int
    def __init__(self, plan: Any) -> None: ...

def dtype_text(dtype: np.dtype[Any]) -> str: ...
