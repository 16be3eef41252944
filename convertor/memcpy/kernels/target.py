"""A device as the kernel generator sees it, which keeps all that is compiled for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from datatypes.layout import Layout
from datatypes.value import Compiled, cached

from ...memory.pointer import Pointer


class Identity:
    """Stands for one layout, and goes with it. Comparing two is far quicker than by value."""

    def __init__(self, _: Layout) -> None:
        pass


class Target(ABC):
    dialect: str  # the source that words.h asks for

    @abstractmethod
    def compile(self, source: str) -> Any:
        """The kernel named "move", as `Job.function`."""

    @abstractmethod
    def upload(self, data: bytearray) -> Pointer:
        """`data` on the device, ready for any stream, without waiting for any of the user's."""

    def kernel(self, generate: Callable[..., str], *options: object) -> Any:
        """That of `generate(dialect, *options)`, compiled once. They are few, since shapes are."""
        kernels, key = self._kernels, (generate, options)
        if key not in kernels:
            kernels.setdefault(key, self.compile(generate(self.dialect, *options)))
        return kernels[key]

    def compiled(
        self, layout: Layout, compiler: Callable[..., Compiled], *options: object
    ) -> Compiled:
        """`compiler(layout, self, *options)`, kept until the layout or this device goes."""
        kept, key = self._compiled.setdefault(layout.compiled(Identity), {}), (compiler, options)
        if key not in kept:  # two threads may both compile, and must use the one that is kept
            kept.setdefault(key, compiler(layout, self, *options))
        found: Compiled = kept[key]
        return found

    @cached
    def _kernels(self) -> dict[object, Any]:
        return {}

    @cached
    def _compiled(self) -> WeakKeyDictionary[Identity, dict[object, Any]]:
        return WeakKeyDictionary()
