"""The copy between a box of a CUDA array and contiguous bytes."""

from typing import Any

from cuda.bindings import driver

from .errors import checked


def enqueue(
    array: Any, ranges: tuple[range, ...], itemsize: int, address: int, packing: bool, stream: int
) -> None:
    along = iter(ranges)  # a layered array may have a depth and no height
    z, y, x = (next(along) if n else range(1) for n in (array.depth, array.height, array.width))
    row = len(x) * itemsize
    sides = (
        {
            "MemoryType": driver.CUmemorytype.CU_MEMORYTYPE_ARRAY,
            "Array": driver.CUarray(array.ptr),
            "XInBytes": x.start * itemsize,
            "Y": y.start,
            "Z": z.start,
        },
        {
            "MemoryType": driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED,
            "Device": driver.CUdeviceptr(address),
            "Pitch": row,
            "Height": len(y),
        },
    )
    copy = driver.CUDA_MEMCPY3D()
    copy.WidthInBytes, copy.Height, copy.Depth = row, len(y), len(z)
    for prefix, fields in zip(("src", "dst") if packing else ("dst", "src"), sides, strict=True):
        for name, value in fields.items():
            setattr(copy, prefix + name, value)
    checked(*driver.cuMemcpy3DAsync(copy, driver.CUstream(stream)))
