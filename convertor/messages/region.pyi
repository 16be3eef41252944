from collections.abc import Callable, Mapping, Set
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from typing_extensions import disjoint_base

from datatypes import Datatype
from datatypes.coercion import DatatypeLike
from datatypes.folding import Placed
from datatypes.layout import Layout
from datatypes.matching import Contents
from datatypes.signature import Size

from ..memory.pointer import Pointer
from ..moves.program import Program
from .recipes import Recipe

_Key = TypeVar("_Key")
_Kind = TypeVar("_Kind", bound=Region)

@disjoint_base
class Region:
    _first: Pointer
    _program: Program
    _element: str | None
    _recipe: Recipe
    _origin: int
    def __init__(
        self,
        buffer: Any,
        datatype: DatatypeLike | None = None,
        count: SupportsIndex | None = None,
        offset: SupportsIndex = 0,
        *,
        order: str | None = None,
    ) -> None: ...
    @property
    def size(self) -> int: ...
    @staticmethod
    def _of(origin: Pointer, recipe: Recipe, item: Datatype | np.dtype[Any]) -> Region: ...
    @staticmethod
    def _contiguous(first: Pointer, nbytes: int) -> Region: ...
    def _made_from(self) -> tuple[Pointer, Recipe, Datatype | np.dtype[Any]]: ...
    def _as(self, kind: type[_Kind]) -> _Kind: ...
    @property
    def _layout(self) -> Layout: ...
    @property
    def _parts(self) -> tuple[Region, ...]: ...
    @property
    def _item(self) -> Datatype | np.dtype[Any]: ...
    def _elements(self) -> frozenset[str]: ...
    def _contents(self) -> Contents: ...
    def _stored(self) -> set[np.dtype[Any] | None]: ...
    def _described(self) -> str: ...

def check_writable(region: Region, repeats: bool = False) -> None: ...
def check_numbers(region: Region) -> None: ...
def elements_of(
    region: Region,
    groups: Mapping[_Key, Set[str]],
    width_of: Callable[[_Key], int],
    size: Size = ...,
    item: Datatype | None = None,
) -> dict[_Key, tuple[Pointer, Layout, Placed]]: ...
