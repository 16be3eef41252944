from typing import Any, Self, final

from ..plans.reading import Reading
from .asking import Asker
from .shipment import Parcel

is_always_sparse: bool

@final
class Manifest:
    arrays: tuple[Any, ...]
    reading: Reading
    length: int
    departures: list[Parcel]
    arrivals: list[Parcel]
    count: int
    is_on_devices: bool
    def __new__(cls, asker: Asker) -> Self: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
    def read(self, call: str, arrays: tuple[Any, ...], from_shapes: bool) -> None: ...
    def group(self, destinations: Any, rows: Any, drop: bool, in_place: bool) -> None: ...
