"""Hands a file descriptor to another process of the node, over a Unix socket.

Unlike a path under /proc, that works between the user namespaces of containers. Any process can
reach the socket, so both ends check the other's user.
"""

import errno
import os
import resource
import secrets
import socket
import struct
from contextlib import suppress

from .segment import MemoryFile

TOKEN_BYTES = 16
SPARE_DESCRIPTORS = 64  # that are left to the program
CREDENTIALS = struct.Struct("iII")  # a process, a user and a group
# The receiver's queue is full, or the user has too many descriptors on their way.
TRY_AGAIN = errno.EAGAIN, errno.ETOOMANYREFS


class Mailbox:
    """A socket at a new `address`, and the `files` that have come, by their senders' tokens."""

    def __init__(self) -> None:
        self.address = f"\0convertor-{secrets.token_hex(16)}"  # in no folder
        self.files: dict[bytes, MemoryFile] = {}
        self.failure: OSError | None = None  # after which it takes nothing more
        self._socket = _new_socket()
        try:
            self._socket.bind(self.address)
            self._socket.listen(socket.SOMAXCONN)
        except OSError:
            self.close()
            raise

    def collect(self) -> None:
        """Take what has come."""
        try:
            with suppress(BlockingIOError):
                while self.failure is None:
                    with self._socket.accept()[0] as connection:
                        self._receive(connection)
        except OSError as error:
            self.failure = error
            self.close()  # so that no sender waits for room

    def _receive(self, connection: socket.socket) -> None:
        if not _is_same_user(connection):
            return
        connection.setblocking(True)  # the sender does nothing else between connecting and sending
        token, descriptors, _, _ = socket.recv_fds(connection, TOKEN_BYTES, 1)
        for descriptor in descriptors:
            file = MemoryFile(descriptor)
            os.set_inheritable(descriptor, False)
            if descriptor + SPARE_DESCRIPTORS > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            self.files[token] = file

    def close(self) -> None:
        self._socket.close()


def try_to_send(address: str, token: bytes, file: MemoryFile) -> bool:
    """Whether the file has been sent to a mailbox. If not, there will be room later."""
    try:
        with _new_socket() as connection:
            connection.connect(address)
            if not _is_same_user(connection):
                raise PermissionError("the peer runs as another user")
            socket.send_fds(connection, [token], [file.descriptor])
    except OSError as error:
        if error.errno not in TRY_AGAIN:
            raise
        return False
    return True


def _new_socket() -> socket.socket:
    new = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    new.setblocking(False)
    return new


def _is_same_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return bool(CREDENTIALS.unpack(credentials)[1] == os.geteuid())
