"""When a mirror moves its bytes."""

from datatypes.arguments import positive

from .blocks import Blocks
from .footprint import Numbers

# A copy costs the host about as long as the bus takes for a few of these.
BLOCK_BYTES = 64 << 10


class Strategy:
    """A mirror itself moves the blocks that a section needs, so no strategy can make it wrong.

    A strategy chooses their size, and may move some before they are needed.
    """

    block_bytes: int | None = BLOCK_BYTES  # None for the whole array

    def after(self, blocks: Blocks, side: str, mode: str, touched: Numbers) -> None:
        """Called as each section ends. `side` is "host" or "device"."""


class Batch(Strategy):
    """Everything at each hand-over."""

    block_bytes = None


class Lazy(Strategy):
    """Only stale blocks, when they are asked for."""

    def __init__(self, block_bytes: int = BLOCK_BYTES) -> None:
        self.block_bytes = positive("block_bytes", block_bytes)


class Rolling(Lazy):
    """As `Lazy`, but the oldest dirty blocks beyond `most_dirty` are uploaded in the background."""

    def __init__(self, block_bytes: int = BLOCK_BYTES, most_dirty: int = 64) -> None:
        super().__init__(block_bytes)
        self.most_dirty = positive("most_dirty", most_dirty)

    def after(self, blocks: Blocks, side: str, mode: str, touched: Numbers) -> None:
        if side == "host" and mode != "r":
            blocks.upload(blocks.dirty()[: -self.most_dirty])


class Mapped(Batch):
    """One copy in mapped host memory, which the device reaches across the bus."""


NAMED = {kind.__name__.lower(): kind for kind in (Batch, Lazy, Rolling, Mapped)}


def as_strategy(strategy: str | Strategy) -> Strategy:
    if isinstance(strategy, Strategy):
        return strategy
    if not isinstance(strategy, str) or strategy.lower() not in NAMED:
        raise (ValueError if isinstance(strategy, str) else TypeError)(
            f"strategy must be one of {', '.join(NAMED)}, or a Strategy; got {strategy!r}"
        )
    return NAMED[strategy.lower()]()
