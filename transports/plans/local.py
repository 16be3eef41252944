"""The transport from a rank to itself."""

from convertor.memory.pool import scratch

from ..node.room import check_room
from .edge import Edge, Setting, Transport, staging
from .overlaps import meet
from .pieces import Piece

# Smaller pieces lose little to a buffer in the cache. On a device they gain more from one launch
# for all, since a copy of their own costs the host 25 us (plans).
DIRECT_ON_HOST, DIRECT_ON_DEVICE = 1 << 20, 32 << 20


class Local(Transport):
    name = "local"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        super().__init__(edges, setting)
        if not edges:
            return
        (out, into), devices = edges, edges[0].devices | edges[1].devices
        if len(devices) > 1 or None in devices:
            check_room(out.nbytes)
            out.buffer = into.buffer = staging(devices, out.nbytes)
            return
        out.buffer = into.buffer = scratch(devices.pop(), out.nbytes)
        if out.device:
            out.buffer = into.buffer = setting.lasting(out.buffer)
            out.queued = into.queued = True


def take_direct(out: Edge, into: Edge, receives: list[Piece]) -> dict[int, Piece]:
    """Take from the two edges the pairs that go from layout to layout, with no packed buffer.

    They are returned as the send for each receive's number.
    """
    direct = {
        receive.number: send
        for send, receive in zip(out.pieces, into.pieces, strict=True)
        if send.region.size >= (DIRECT_ON_DEVICE if send.region._first.device else DIRECT_ON_HOST)
        and send.region._first.device is receive.region._first.device
        and not (send.region._parts or receive.region._parts)
        and not any(meet(send.region, part) for each in receives for part in each.parts)
    }
    sent = {send.number for send in direct.values()}
    out.pieces = [piece for piece in out.pieces if piece.number not in sent]
    into.pieces = [piece for piece in into.pieces if piece.number not in direct]
    return direct
