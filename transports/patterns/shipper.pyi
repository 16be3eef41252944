from typing import Any, final

from ..plans.channel import Channel
from ..plans.reading import Reading
from ..plans.table import _Lower

@final
class Shipper(Channel):
    def __init__(self, route: Any, own: Reading) -> None: ...
    def place(self, arrays: Reading) -> _Lower: ...
