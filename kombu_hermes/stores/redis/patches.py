"""Every use of a private name of redis-py's. tests/test_patches.py fails when one changes."""

from typing import Any


def descriptor_of(connection: Any) -> int:
    """An event loop needs the socket's descriptor, and redis-py offers only a blocking wait on it."""
    return int(connection._sock.fileno())
