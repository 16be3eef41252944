"""NumPy's function for each operation, and what a GPU computes."""

import ml_dtypes
import numpy as np

from convertor.memcpy.copies import Arithmetic
from convertor.memcpy.gpu.arithmetic import Computation
from convertor.memcpy.operations import OPERATIONS

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "land": np.logical_and,
    "lor": np.logical_or,
    "lxor": np.logical_xor,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


def computations(element):
    """All that a kernel may do with the element of a name."""
    dtype = np.dtype(ml_dtypes.bfloat16 if element == "bfloat16" else element)
    kind = "f" if element == "bfloat16" else dtype.kind
    names = [*(name for name, each in OPERATIONS.items() if kind in each.kinds), None]
    found = [Computation.of(Arithmetic(dtype, n), repeats) for n in names for repeats in (0, 1)]
    return [each for each in dict.fromkeys(found) if each and each.element == element]
