from typing import Any

class Parcel:
    rank: int
    rows: Any
