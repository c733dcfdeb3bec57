"""Sleeping until the store has news, or another thread says so."""

import contextlib
import select
import socket


class Waiter:
    """A socket pair through which any thread can wake the consuming one."""

    def __init__(self) -> None:
        self._sockets: tuple[socket.socket, ...] = ()

    def opened(self) -> "Waiter":
        """The sockets are made on first use, so that a producer has none."""
        if not self._sockets:
            sockets = socket.socketpair()
            for each in sockets:
                each.setblocking(False)
            self._sockets = sockets
        return self

    def fileno(self) -> int:
        return self._sockets[0].fileno()

    def wake(self) -> None:
        if self._sockets:
            with contextlib.suppress(OSError):  # If it is full, a wake-up is on its way already.
                self._sockets[1].send(b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._sockets[0].recv(4096)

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
        for each in self._sockets:
            each.close()
