from typing import Any

from ..plans.channel import Channel
from ..plans.reading import Reading
from ..plans.table import Lower

class Shipper(Channel):
    def __init__(self, route: Any, own: Reading) -> None: ...
    def place(self, arrays: Reading) -> Lower: ...
