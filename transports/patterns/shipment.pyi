from typing import Any, final

@final
class Parcel:
    rank: int
    rows: Any
