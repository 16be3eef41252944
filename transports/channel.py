"""Matching on a connected communicator.

A small message is an ordinary one. In place of any other, MPI matches a *token* of no bytes, which
can neither overwrite nor overflow a receive's buffer. Its header travels on the private
communicator, in the same order, so the nth token under an envelope belongs to the nth header.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from operator import index
from typing import NamedTuple

from mpi4py import MPI

from convertor import settings
from datatypes.value import cached

from .header import Header
from .network import Envelope, Network
from .progress import Steps, lock, pending

Matched = Callable[[MPI.Status, MPI.Exception | None], None]


class Tuning(NamedTuple):
    """The sender alone chooses a protocol, so the ranks need not agree on these."""

    eager_bytes: int
    fragment_bytes: int
    same_node: bool

    @classmethod
    def from_settings(cls) -> Tuning:
        return cls(settings.eager_bytes(), settings.fragment_bytes(), settings.same_node())


class Channel:
    def __init__(self, network: Network, context: int, peers: list[int], tuning: Tuning) -> None:
        self.network, self.tuning = network, tuning
        self.context = context  # tells this communicator's headers from those of others
        self.peers = peers  # their ranks in the network
        self.may_share_a_device = tuning.same_node and len(network.neighbours) > 1
        self._posted: dict[int, tuple[MPI.Request, Matched]] = {}  # numbered in their order
        self._numbers, self._duplicates, self._watching = count(), count(), False

    def duplicate(self) -> Channel:
        """All ranks duplicate in the same order, so this needs no word among them."""
        context = hash((self.context, next(self._duplicates)))
        return Channel(self.network, context, self.peers, self.tuning)

    @cached
    def hidden(self) -> Channel:
        """For its collectives, which go over the network's own communicator."""
        everyone = list(range(self.network.group.size))
        return Channel(self.network, ~self.context, everyone, self.tuning)

    def check(self, dest: int, tag: int) -> None:
        """Raise what MPI would, since a header must never go out without its token."""
        if not 0 <= index(dest) < len(self.peers):
            raise MPI.Exception(MPI.ERR_RANK)
        if not 0 <= index(tag) <= self.network.largest_tag:
            raise MPI.Exception(MPI.ERR_TAG)

    def watch(self, request: MPI.Request, matched: Matched) -> None:
        self._posted[next(self._numbers)] = request, matched
        if not self._watching:
            self._watching = True
            pending.append(self._watch())

    def claim(self, status: MPI.Status) -> Header:
        """The header of the token that `status` is of."""
        with lock:
            return self.network.claim(self._envelope(status))

    def probed(self, status: MPI.Status, *, matched: bool) -> Header | None:
        """Put a probe's status right. If it `matched` a token, return the header."""
        status.Set_cancelled(False)  # MPICH over libfabric leaves that to chance in a probe
        if not is_token(status):
            return None
        self._sweep()  # receives that were posted have first claim
        header = self.claim(status) if matched else self.network.headers(self._envelope(status))[0]
        status.Set_elements(MPI.BYTE, header.nbytes)
        return header if matched else None

    def _envelope(self, status: MPI.Status) -> Envelope:
        return self.context, self.peers[status.source], status.tag

    def _watch(self) -> Steps:
        try:
            self._sweep()
            while self._posted:
                yield
                self._sweep()
        except (Exception, KeyboardInterrupt, SystemExit):  # the program may well go on
            pending.append(self._watch())
            raise
        self._watching = False

    def _sweep(self) -> None:
        """Tell each receive that has matched, in the order in which they were posted."""
        # One by one: Testany does not say which has failed, and Open MPI 4's not even that a
        # persistent one has. A pass that finds none shows that no earlier one has been missed.
        found: list[tuple[int, Matched, MPI.Status, MPI.Exception | None]] = []
        status, before = MPI.Status(), -1
        while len(found) > before:
            before = len(found)
            for number, (request, matched) in tuple(self._posted.items()):
                try:
                    if not request.Test(status):
                        continue
                    found.append((number, matched, status, None))
                except MPI.Exception as error:
                    found.append((number, matched, status, error))
                del self._posted[number]
                status = MPI.Status()
        for _, matched, status, failure in sorted(found):
            matched(status, failure)


def is_token(status: MPI.Status) -> bool:
    return not (status.Get_elements(MPI.BYTE) or status.source < 0 or status.Is_cancelled())
