"""How the bytes of a large message travel, once its header is on its way. Each has two halves."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from mpi4py import MPI

from convertor.memory import Pointer
from convertor.piecewise import Piecewise
from convertor.scratch import scratch

from .header import Header
from .network import Network
from .progress import Steps
from .slots import Slot

# One fragment for each of the stages that overlap: pack, wire and unpack, and one to spare.
IN_FLIGHT = 4

TAKEN, REFUSED = b"t", b"r"


def send_pipelined(network: Network, peer: int, header: Header, source: Piecewise) -> Steps:
    """Sends are synchronous, so that fragments never pile up at a receiver."""
    _make_ready(network, peer, source)
    windows, spare = _windows(header), list[Pointer]()
    packing: deque[tuple[Pointer, int, Any]] = deque()
    sending: deque[tuple[Pointer, MPI.Request]] = deque()
    while True:
        while sending and sending[0][1].Test():
            spare.append(sending.popleft()[0])
        if len(packing) + len(sending) < IN_FLIGHT and (window := next(windows, None)):
            buffer = _buffer(source, spare, header, window[0])
            packed = None if source.address is not None else source.start(buffer, *window)
            packing.append((buffer, window[1], packed))
        elif not (packing or sending):
            return
        while packing and (packing[0][2] is None or _is_done(source, packing[0][2])):
            buffer, nbytes, _ = packing.popleft()
            fragment = MPI.buffer.fromaddress(buffer.address, nbytes)
            sending.append((buffer, network.private.Issend(fragment, peer, header.transfer)))
        yield


def receive_pipelined(
    network: Network, peer: int, header: Header, target: Piecewise | None
) -> Steps:
    """Without a target, in this and the other protocols, the bytes are dropped."""
    if target:
        _make_ready(network, peer, target)
    windows, spare = _windows(header), list[Pointer]()
    receiving: deque[tuple[Pointer, tuple[int, int], MPI.Request]] = deque()
    unpacking: deque[tuple[Pointer, Any]] = deque()
    while True:
        while target and unpacking and _is_done(target, unpacking[0][1]):
            spare.append(unpacking.popleft()[0])
        if len(receiving) + len(unpacking) < IN_FLIGHT and (window := next(windows, None)):
            buffer = _buffer(target, spare, header, window[0])
            fragment = MPI.buffer.fromaddress(buffer.address, window[1])
            receiving.append(
                (buffer, window, network.private.Irecv(fragment, peer, header.transfer))
            )
        elif not (receiving or unpacking):
            return
        while receiving and receiving[0][2].Test():
            buffer, window, _ = receiving.popleft()
            if target and target.address is None:
                unpacking.append((buffer, target.start(buffer, *window)))
            else:
                spare.append(buffer)
        yield


def send_shared(
    network: Network, peer: int, ring: list[Slot], header: Header, source: Piecewise
) -> Steps:
    assert network.slots
    filler = network.fillers[peer]
    for number, window in enumerate(_windows(header)):
        slot = ring[number % len(ring)]
        while not slot.is_marked(False):
            yield
        filler.fill(slot, source, number, *window)
    network.slots.release(ring)


def receive_shared(network: Network, peer: int, header: Header, target: Piecewise | None) -> Steps:
    assert network.slots
    slots = network.slots.of(network.neighbours[peer])
    for number, window in enumerate(_windows(header)):
        slot = slots[header.numbers[number % len(header.numbers)]]
        while not slot.is_marked(True):
            yield
        if target:
            target.start(slot.pointer, *window).wait()
        slot.mark(False)


def send_direct(network: Network, peer: int, header: Header, source: Piecewise) -> Steps:
    """The message stays alive and unchanged until the receiver has read it, or refused to."""
    answer = bytearray(1)
    request = network.private.Irecv(answer, peer, header.transfer + 1)
    while not request.Test():
        yield
    if answer == REFUSED:
        yield from send_pipelined(network, peer, header, source)


def receive_direct(network: Network, peer: int, header: Header, target: Piecewise | None) -> Steps:
    source = network.sources.pop((peer, header.transfer))
    can_copy = target and (target.is_direct or target.device is None)
    try:
        theirs = source.on(target.device) if target and can_copy else None
        if target and theirs:
            copied = target.copy_from(theirs)
            while not _is_done(target, copied):
                yield
    except Exception:
        network.private.Send(TAKEN, peer, header.transfer + 1)  # so that the sender may go on
        raise
    refused = target and not theirs
    request = network.private.Isend(REFUSED if refused else TAKEN, peer, header.transfer + 1)
    while not request.Test():
        yield
    if refused:
        yield from receive_pipelined(network, peer, header, target)


RECEIVERS = {"pipelined": receive_pipelined, "shared": receive_shared, "direct": receive_direct}


def _make_ready(network: Network, peer: int, pieces: Piecewise) -> None:
    if peer == network.rank:  # CUDA-aware Open MPI 5.0 crashes in some such sends of device memory
        pieces.keep_from_transport()
    if pieces.address is not None:
        pieces.settle()


def _is_done(pieces: Piecewise, completion: Any) -> bool:
    """A device may be busy with other work for long. The host has nothing better to do."""
    if pieces.device is None:
        completion.wait()
    return bool(completion.test())


def _windows(header: Header) -> Iterator[tuple[int, int]]:
    for position in range(0, header.nbytes, header.fragment_bytes):
        yield position, min(header.fragment_bytes, header.nbytes - position)


def _buffer(pieces: Piecewise | None, spare: list[Pointer], header: Header, at: int) -> Pointer:
    """Where the fragment at a position stands while MPI has it."""
    if pieces and pieces.address is not None:
        return Pointer(pieces, pieces.address + at)
    if spare:
        return spare.pop()
    nbytes = min(header.fragment_bytes, header.nbytes)
    return pieces.staging(nbytes) if pieces else scratch(None, nbytes)
