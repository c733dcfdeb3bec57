"""Sleeping until the store has news, or another thread says so."""

import select

from kombu_hermes.stores.bell import Bell


class Waiter:
    """A bell through which any thread can wake the consuming one."""

    def __init__(self) -> None:
        self._bell: Bell | None = None

    def opened(self) -> "Waiter":
        """The bell is made on first use, so that a producer has none."""
        self._bell = self._bell or Bell()
        return self

    def fileno(self) -> int:
        assert self._bell
        return self._bell.fileno

    def wake(self) -> None:
        if self._bell:
            self._bell.ring()

    def clear(self) -> None:
        if self._bell:
            self._bell.silence()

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
        if self._bell:
            self._bell.close()
