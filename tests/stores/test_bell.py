"""The descriptor through which a thread wakes the consumer."""

import os
import select

from kombu_hermes.stores.bell import Bell


def test_a_bell_is_readable_until_silenced_without_the_calls_that_windows_lacks(monkeypatch):
    for name in ("readv", "writev", "set_blocking"):
        monkeypatch.delattr(os, name, raising=False)
    bell = Bell()
    bell.silence()
    for _ in range(1000):
        bell.ring()
    assert select.select([bell.fileno], [], [], 5)[0]
    while select.select([bell.fileno], [], [], 0)[0]:
        bell.silence()
    bell.close()
    bell.ring()  # A thread may still ring while the store closes.
