"""The elements that a GPU kernel can combine atomically. Nothing here needs a device."""

from ..kernels.source import Element, defines, text

# Their dtypes, as a kernel spells them, and those that atomicAdd serves.
ELEMENTS = {
    "bool": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "u64",
    "bfloat16": "bf16",
    "float16": "f16",
    "float32": "f32",
    "float64": "double",
}
NATIVE_SUMS = {
    "int32": "unsigned",
    "uint32": "unsigned",
    "int64": "u64",
    "uint64": "u64",
    "float64": "double",
}


def combined(operation: str, name: str, size: int) -> Element:
    """`name` is one of the ELEMENTS."""
    native = operation == "sum" and name in NATIVE_SUMS
    spelled = NATIVE_SUMS[name] if native else ELEMENTS[name]
    macros = defines(combine=f"op_{operation}", element=spelled, native_sum=int(native))
    return Element(size, size, macros + text("accumulate.cuh", __package__))
