"""Lets a background thread wake the event loop."""

import contextlib
import socket


class Bell:
    """A descriptor that is readable from ``ring`` until ``silence``. Neither call ever waits.

    It is a pair of sockets, since Windows cannot select on a pipe, and eventlet waits on one in any mode.
    """

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    @property
    def fileno(self) -> int:
        """It is -1 once the bell is closed, as the number may then have a new owner."""
        return self._reader.fileno()

    def ring(self) -> None:
        with contextlib.suppress(OSError):  # It is full of earlier rings, or another thread has closed it.
            self._writer.send(b"!")

    def silence(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(65536)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
