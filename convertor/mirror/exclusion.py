"""Any number of readers, or one writer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Exclusion:
    """A writer that waits goes before new readers, unless they are readers already."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: list[tuple[threading.Thread, bool]] = []  # and whether each writes
        self._waiting_writers = 0

    @contextmanager
    def held(self, writing: bool) -> Iterator[None]:
        mine = threading.current_thread(), writing
        with self._changed:
            own = [writes for thread, writes in self._holders if thread is mine[0]]
            if own and (writing or any(own)):
                raise RuntimeError(
                    f"this thread is already in a section that {'writes' if any(own) else 'reads'} "
                    "the mirror, and would wait for itself; end that first, as only readers share"
                )
            self._waiting_writers += writing
            try:
                self._changed.wait_for(lambda: bool(own) or self._admits(writing))
                self._holders.append(mine)
            finally:
                self._waiting_writers -= writing
                self._changed.notify_all()  # if this writer was interrupted, readers may go on
        try:
            yield
        finally:
            with self._changed:
                self._holders.remove(mine)
                self._changed.notify_all()

    def _admits(self, writing: bool) -> bool:
        if writing:
            return not self._holders
        return not self._waiting_writers and not any(writes for _, writes in self._holders)
