"""The source that `kernels/words.h` asks for. Nothing here needs a device."""

from ..kernels.source import text


def dialect(api: str) -> str:
    return text("dialect.cuh", __package__) + text("dialect.cuh", f"convertor.memcpy.{api}")
