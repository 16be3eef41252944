"""Page-locked host memory. These calls need a current context."""

from cuda.bindings import driver

ATTRIBUTES = [
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
]
EVERYWHERE = driver.CU_MEMHOSTREGISTER_PORTABLE | driver.CU_MEMHOSTREGISTER_DEVICEMAP

REASONS = {
    driver.CUresult.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED: (
        "other code has registered a part of them; unregister that first"
    ),
    driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY: "too little memory can be locked; release other pins",
}
OTHER_REASON = "the system will not lock such pages (a writable map of a file on disk, say)"


def is_mapped(begin: int, end: int) -> bool:
    """Whether one pinned allocation holds these host bytes, at the same address for kernels."""
    error, found = driver.cuPointerGetAttributes(len(ATTRIBUTES), ATTRIBUTES, begin)
    if error:
        return False
    kind, alias, base, size = map(int, found)
    is_host = kind == driver.CUmemorytype.CU_MEMORYTYPE_HOST
    return bool(is_host and alias == begin and end <= base + size)


def lock(begin: int, end: int, readonly: bool) -> bool:
    """False if they were pinned already, and so are not ours to unlock."""
    if is_mapped(begin, end):
        return False
    (error,) = driver.cuMemHostRegister(begin, end - begin, EVERYWHERE)
    if error and readonly:  # not at first, since a read-only array may be made writable
        flags = EVERYWHERE | driver.CU_MEMHOSTREGISTER_READ_ONLY
        (error,) = driver.cuMemHostRegister(begin, end - begin, flags)
    if error:
        raise BufferError(
            f"cannot pin {end - begin} bytes at {begin:#x} ({error.name}): "
            f"{REASONS.get(error, OTHER_REASON)}"
        )
    return True


def unlock(begin: int) -> None:
    driver.cuMemHostUnregister(begin)  # if that fails, CUDA has gone and so has the registration
