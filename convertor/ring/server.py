"""The thread that serves a kernel's requests, whatever the program is doing."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from ..memcpy.host import engine
from ..memory.in_flight import Event
from .queues import NAP_SECONDS, PATIENCE_SECONDS
from .requests import Copies


class Server:
    def __init__(self, copies: Copies, queues: Sequence[engine.Queue]) -> None:
        """The last queue has the requests."""
        self.copies, self._queues, self._requests = copies, queues, queues[-1]
        self._error: Exception | None = None
        self._end: Event | None = None
        self._thread = threading.Thread(target=self._serve, name="convertor.Ring", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Wait for the requests that are left, and raise what one has raised."""
        while self._thread.is_alive() and self._requests.spin(0):
            time.sleep(NAP_SECONDS)
        error, self._error = self._error, None
        if error:
            raise error

    def stop(self, end: Event) -> None:
        """Serve all that a kernel asks for up to an event. The thread then has let go of all."""
        self._end = end
        if threading.current_thread() is not self._thread:  # where garbage is collected too
            self._thread.join()
            self.finish()

    def _serve(self) -> None:
        patience = 0.0
        try:
            while True:
                has_ended = self._end is not None and self._end.done
                self._requests.spin(patience)
                if (batch := self._requests.take(1, keep=True)) is None:
                    if has_ended:
                        return
                    patience = 0
                    time.sleep(NAP_SECONDS)
                else:
                    self.copies.serve(*batch[0].tolist())
                    self._requests.advance(1)
                    patience = PATIENCE_SECONDS
        except Exception as error:  # the kernel must not take the copy for done
            self._error = error
            for queue in self._queues:
                queue.close()
