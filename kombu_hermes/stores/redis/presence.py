"""How a worker that cannot renew its leases is told from a dead one.

A task that holds the GIL stops the lease thread, but the worker's connections stay open, and those of a
killed worker close. So a consumer subscribes to a channel of its own, and starts each token with that
channel's name. While the channel has a subscriber, a lapsed lease gets a time of grace.
"""

import os

PRESENCE_PREFIX = "kombu_hermes:worker:"
#: Short enough that a killed worker's messages are back within the 30 seconds that the default promises.
DEFAULT_LEASE = 25.0
#: With what is left of the lease, this is over five minutes.
GRACE = 300.0


def new_holder() -> bytes:
    return os.urandom(6).hex().encode()


def channel_of(holder: bytes) -> bytes:
    return PRESENCE_PREFIX.encode() + holder
