from typing import Any, Self, final

import numpy as np

@final
class Caller:
    address: int
    def __new__(cls, plan: Any) -> Self: ...

def dtype_text(dtype: np.dtype[Any]) -> str: ...
