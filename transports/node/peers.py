"""Which ranks share this node, and which of them can map each other's memory."""

from __future__ import annotations

import os
import secrets
import time
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from mpi4py import MPI

from .chunks import own_file
from .descriptors import TOKEN_BYTES, Mailbox, try_to_send
from .segment import MemoryFile
from .waiting import share_cores, wait_until

# It names this process. Only MPI tells it to others, so it also shows who has sent a descriptor.
TOKEN = secrets.token_bytes(TOKEN_BYTES)
SEND_SECONDS = 20  # for room in the peers' mailboxes, which they empty all the while


class Peer:
    """A process of this node whose memory file this one has, and that has this one's."""

    def __init__(self, token: bytes, file: MemoryFile) -> None:
        self.token = token
        self.file = file
        self.ipc_has_failed = False  # one of the two could not map the other's device memory


_known = WeakValueDictionary[bytes, Peer]()


class Card(NamedTuple):
    """What a rank tells the others of its node."""

    rank: int
    token: bytes
    mailbox: str | None  # its address


class Node:
    """The ranks of an intracommunicator that are on this node. Making it is collective.

    Those that can share memory with this rank are its `peers`, by rank, and so is this rank.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.peers: dict[int, Peer] = {}
        self._refusals: dict[int, str] = {}  # for the other ranks of the node
        node = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED))
        cards, files, failures = _exchange_files(node, comm.rank)
        _look_for_crowding(comm, node)
        for card, ours, theirs in zip(cards, failures, node.alltoall(failures), strict=True):
            if ours or theirs:
                # Both ends give the same reason.
                self._refusals[card.rank] = min(filter(None, (ours, theirs)))
            elif card.token in files:
                peer = Peer(card.token, files[card.token])
                self.peers[card.rank] = _known.setdefault(card.token, peer)
        node.Free()

    def refusal(self, rank: int) -> str | None:
        """Why a rank is no peer, or None if it is one."""
        if rank in self.peers:
            return None
        return self._refusals.get(rank, "the peer is on another node")

    def ipc_has_failed(self, rank: int) -> bool:
        """Whether CUDA IPC has failed with a rank, as under Slurm's GPU binding."""
        return rank in self.peers and self.peers[rank].ipc_has_failed


def cannot_share(rank: int, error: object) -> str:
    return f"rank {rank} could not share memory: {error}"


def _look_for_crowding(comm: MPI.Intracomm, node: MPI.Intracomm) -> None:
    """Have waits yield if the ranks of this machine outnumber their CPUs. This is collective."""
    # Containers on one machine may each be a node to MPI, but they have booted together.
    machine = node if node.size == comm.size else comm.Split(_boot_number())
    if len(set().union(*machine.allgather(os.sched_getaffinity(0)))) < machine.size:
        share_cores()
    if machine is not node:
        machine.Free()


def _boot_number() -> int:
    try:
        return int(Path("/proc/sys/kernel/random/boot_id").read_text()[:7], 16)
    except OSError:
        return secrets.randbits(28)


def _exchange_files(
    node: MPI.Intracomm, rank: int
) -> tuple[list[Card], dict[bytes, MemoryFile], list[str | None]]:
    """The node's cards, its files by token, and for each card why this rank could not exchange."""
    mailbox, failure = None, None
    try:
        file, mailbox = own_file(), Mailbox()
    except OSError as error:
        failure = cannot_share(rank, error)
    address = mailbox.address if mailbox else None
    cards = node.allgather(Card(rank, TOKEN, address))
    if mailbox is None:
        wait_until(node.Ibarrier().Test)
        return cards, {}, [failure] * len(cards)

    try:
        unsent = _send_to_all(cards, file, mailbox)
        all_have_sent = node.Ibarrier()
        wait_until(lambda: _after_collecting(mailbox, all_have_sent.Test()))
    finally:
        mailbox.close()
    files = mailbox.files | {TOKEN: file}
    failures: list[str | None] = []
    for card in cards:
        reason: object = unsent.get(card.rank)
        if card.mailbox and card.token not in files:
            reason = mailbox.failure or reason or "the peer's memory file did not come"
        failures.append(cannot_share(rank, reason) if reason else None)
    return cards, files, failures


def _send_to_all(cards: list[Card], file: MemoryFile, mailbox: Mailbox) -> dict[int, OSError]:
    """Send the file to the other ranks, and return the errors by rank."""
    errors: dict[int, OSError] = {}
    waiting = {card.rank: card.mailbox for card in cards if card.mailbox and card.token != TOKEN}
    deadline = time.monotonic() + SEND_SECONDS

    def have_all_gone() -> bool:
        for rank, address in list(waiting.items()):
            try:
                if try_to_send(address, TOKEN, file):
                    del waiting[rank]
                elif time.monotonic() > deadline:
                    raise TimeoutError("its peer's socket stayed full")
            except OSError as error:
                errors[rank] = error
                del waiting[rank]
        return _after_collecting(mailbox, not waiting)

    wait_until(have_all_gone)
    return errors


def _after_collecting(mailbox: Mailbox, result: bool) -> bool:
    mailbox.collect()
    return result
