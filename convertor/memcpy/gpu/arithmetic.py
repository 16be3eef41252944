"""The arithmetic that a GPU's kernels have. Nothing here needs a device."""

from functools import lru_cache
from typing import NamedTuple

from ..copies import Arithmetic
from ..kernels.source import Element, defines, text
from ..operations import computed_as

# The dtypes, as a kernel spells them.
ELEMENTS = {
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "i64",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "u64",
    "bfloat16": "bf16",
    "float16": "f16",
    "float32": "f32",
    "float64": "double",
    "complex64": "Complex<f32>",
    "complex128": "Complex<double>",
}
NATIVE_SUMS = "uint32", "uint64", "float64"  # that atomicAdd serves
WIDEST_ATOMIC = 8


class Computation(NamedTuple):
    """All that a kernel knows of its arithmetic when it is compiled."""

    element: str  # one of the ELEMENTS
    size: int
    operation: str | None
    is_atomic: bool  # since the target may have an element twice

    @classmethod
    @lru_cache(maxsize=256)
    def of(cls, arithmetic: Arithmetic, may_repeat: bool) -> "Computation | None":
        """None for long doubles, and where no atomic instruction is wide enough."""
        dtype = computed_as(arithmetic.operation or "scale", arithmetic.dtype)
        is_atomic = may_repeat and arithmetic.operation is not None
        if dtype.name not in ELEMENTS or (is_atomic and dtype.itemsize > WIDEST_ATOMIC):
            return None
        return cls(dtype.name, dtype.itemsize, arithmetic.operation, is_atomic)

    def source(self) -> str:
        macros = defines(
            element=ELEMENTS[self.element],
            combine=f"OP_{(self.operation or 'replace').upper()}",
            combines=int(self.operation is not None),
            atomic=int(self.is_atomic),
            native_sum=int(self.operation == "sum" and self.element in NATIVE_SUMS),
        )
        return macros + text("operations.h") + text("arithmetic.cuh", __package__)

    def paired(self) -> Element:
        return Element(self.size, self.size, self.source() + text("accumulate.cuh", __package__))
