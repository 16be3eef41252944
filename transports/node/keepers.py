"""What keeps memory or a stream for peers from one call to the next."""


class Keeper:
    """A heap, a cache or a transport's state. `pending` calls these methods on all `keepers`."""

    def trim(self, cutoff: float) -> bool:
        """Give back the memory that has been idle since the `time.monotonic()` of `cutoff`.

        The result is False if some of that has to stay for now. This must not call MPI.
        """
        return True

    def holds_stream(self) -> bool:
        """Whether a stream has a wait queued that a peer has not yet answered."""
        return False

    def announce_exit(self) -> None:
        """Tell the peers that this process will start nothing more."""

    def is_needed_by_peer(self) -> bool:
        """Whether a peer needs this process to stay, for bytes that are on their way."""
        return False

    def give_up(self) -> None:
        """After the wait at exit, let every stream go on without its peers."""


keepers: list[Keeper] = []
