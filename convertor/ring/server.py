"""The thread that serves a kernel's requests, whatever the program is doing."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import Any

from ..memcpy.host import engine
from .queues import NAP_SECONDS, PATIENCE_SECONDS
from .requests import Copies


class Server:
    def __init__(self, copies: Copies, queues: Sequence[engine.Queue], shut: Any) -> None:
        """The last queue has the requests. The ring's finaliser, `shut`, ends the thread."""
        self.copies, self._queues, self._requests, self._shut = copies, queues, queues[-1], shut
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._serve, name="convertor.Ring", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Wait for the requests that are left, and raise what one has raised."""
        while self._thread.is_alive() and self._requests.spin(0):
            time.sleep(NAP_SECONDS)
        error, self._error = self._error, None
        if error:
            raise error

    def join(self) -> None:
        """Once the ring is shut. The thread must not free the regions under a later kernel."""
        self._thread.join()

    def _serve(self) -> None:
        patience = 0.0
        try:
            while self._shut.alive:
                self._requests.spin(patience)
                if (batch := self._requests.take(1, keep=True)) is None:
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
