from typing import final

from convertor.messages.region import Region
from convertor.tables import Side

from .arrays import Arrays
from .reading import Reading

@final
class Homes(Arrays):
    def __init__(self, own: Reading) -> None: ...
    @property
    def hold_all_pieces(self) -> bool: ...
    def check_used(self) -> None: ...
    def side_of(self, region: Region, written: bool) -> Side: ...
