"""Asynchronous moves on a CUDA device. CuPy is loaded when device memory first turns up."""

from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, cast

from ..module import SHORTCUTS, Completion, Module, Move

if TYPE_CHECKING:
    from .gpu import Gpu


class Cuda(Module):
    name = "cuda"
    priority = 40

    def refusal(self, move: Move) -> str | None:
        if move.on_host:
            return "it needs device memory on one side"
        return None if _gpu(move).reaches(move) else "the device cannot reach the other memory"

    def start(self, move: Move) -> Completion:
        return _gpu(move).start(move)

    def start_together(self, moves: Sequence[Move], recurring: bool) -> list[Completion]:
        if len(moves) == 1:
            return [self.start(moves[0])]
        return [_gpu(moves[0]).start_together(moves, recurring)] * len(moves)

    def describe(self, move: Move) -> str:
        return _gpu(move).describe(move)


@cache
def device(index: int) -> "Gpu":
    return cast("Gpu", _backend().Gpu(int(index)))


def device_at(address: int) -> "Gpu":
    return device(_backend().index_at(address))


def _gpu(move: Move) -> "Gpu":
    return move.user.device or move.packed.device  # type: ignore[return-value]


@cache
def _backend() -> ModuleType:
    try:
        from . import gpu, shortcut
    except ModuleNotFoundError as error:
        raise BufferError(
            f"device memory needs CuPy and cuda-bindings ({error}): "
            'pip install "mpi-convertor[cuda12]" or "mpi-convertor[cuda13]"'
        ) from error
    SHORTCUTS.append(shortcut)
    return gpu
