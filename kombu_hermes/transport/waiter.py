"""Sleeping until the store has news, or another thread says so."""

import contextlib
import select
import socket


class Waiter:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def wake(self) -> None:
        """From any thread."""
        with contextlib.suppress(OSError):  # Full, and so awake already; or closed.
            self._writer.send(b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(4096)

    def wait(self, seconds: float, store_descriptor: int | None) -> None:
        descriptors = [self.fileno()] if store_descriptor is None else [self.fileno(), store_descriptor]
        if hasattr(select, "poll"):  # select() fails past descriptor 1023, but eventlet removes poll().
            poller = select.poll()
            for descriptor in descriptors:
                poller.register(descriptor, select.POLLIN)
            poller.poll(seconds * 1000)
        else:
            select.select(descriptors, [], [], seconds)
        self.clear()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
