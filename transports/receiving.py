"""Where a connected communicator's receive puts a message, whole or in fragments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mpi4py import MPI

from convertor.piecewise import Piecewise, Reserve
from convertor.standin import RECEIVE, Held, stand_in

from .channel import Channel
from .options import Options
from .plain import as_it_stands, is_plain, size_at_a_glance
from .request import Request
from .transfers import Receive, dense_stand_in
from .wire import message_of


class Receiving(Options):
    __slots__ = ()

    _channel: Channel

    def _receive(
        self, post: Callable[[Any], MPI.Request], buf: Any, op: Any, stream: Any, persistent: bool
    ) -> Receive:
        """A receive that is checked, and not yet posted."""
        receive, order = partial(Receive, self._channel, post, persistent=persistent), self._order
        if op is None and is_plain(buf, order):
            landing, ours = as_it_stands(buf)
            return receive(landing, partial(Piecewise, ours, False, order, False, None), Held(buf))
        eager_bytes = self._channel.tuning.eager_bytes
        if op is None and not 0 < size_at_a_glance(buf) <= eager_bytes:
            pieces = Piecewise(buf, False, order, self._gpu_aware, stream)
            if pieces.nbytes > eager_bytes:
                reserve = Reserve(pieces)
                return receive(message_of(reserve), lambda: pieces, reserve)
            buf = pieces.region
        incoming = stand_in(buf, RECEIVE, order, False, op, stream)
        incoming.ready()
        return receive(message_of(incoming), partial(dense_stand_in, incoming), incoming)


def started(receive: Receive) -> Request:
    receive.Start()
    return Request(receive, None, receive.incoming)
