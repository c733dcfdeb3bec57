"""Lets a background thread wake the event loop."""

import contextlib
import os


class Bell:
    """A descriptor that is readable from ``ring`` until ``silence``."""

    def __init__(self) -> None:
        self.fileno, self._writer = os.pipe()
        os.set_blocking(self.fileno, False)
        os.set_blocking(self._writer, False)

    def ring(self) -> None:
        # eventlet's os.write yields, and raises if another thread rings meanwhile. writev is left unpatched.
        with contextlib.suppress(BlockingIOError):
            os.writev(self._writer, [b"."])

    def silence(self) -> None:
        # eventlet's os.read waits on an empty pipe, whatever its mode. readv is left unpatched.
        with contextlib.suppress(BlockingIOError):
            os.readv(self.fileno, [bytearray(4096)])

    def close(self) -> None:
        os.close(self.fileno)
        os.close(self._writer)
