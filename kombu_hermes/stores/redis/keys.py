"""The map of keys. The scripts learn these names from here. Every key starts with ``global_keyprefix``,
inside the braces where there are any.
"""

import re
from typing import NamedTuple

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.stores.redis.client import encode
from kombu_hermes.stores.redis.options import ConnectionOptions, RedisOptions

_OURS = "kombu_hermes:"


class QueueKeys(NamedTuple):
    """``<queue>`` itself, then ``{<queue>}:<role>``. An entry is a body with a header: see entries.py."""

    shared: bytes  # Set or sorted set of bodies, by the layout. The only one that PHP reads.
    ordered: bytes  # Sorted set of a private queue's ready entries, scored by minus their lane.
    delayed: bytes  # Sorted set of entries by due time: our own schedule.
    scheduled: bytes  # Sorted set by due time: which bodies in PHP's schedule are meant for this queue.
    claims: bytes  # Hash: token to entry.
    leases: bytes  # Sorted set of tokens, by the end of their lease on Redis's clock.
    crashes: bytes  # Hash: SHA-1 of a body that was returned to ``shared``, to its count of crashes.
    failed: bytes  # Hash: token to entry.
    reasons: bytes  # Hash: token to Failure.
    lines: bytes  # Sorted set of the tickets of the messages that wait for a slot: see lines.py.
    blocked: bytes  # Hash: ticket to entry.


class CommonKeys(NamedTuple):
    """The keys that belong to no one queue."""

    schedule: bytes  # ``<schedule_key>``. PHP's sorted set of bodies, by due time.
    routes: bytes  # ``{<schedule_key>}:routes``. Hash: a queue's ``scheduled`` key to its ``shared`` key.
    queues: bytes  # ``kombu_hermes:queues``. Set of the names of the queues declared or written to.
    stats: bytes  # ``<stats_key>``. PHP's sorted set of types, by how many wait. Unused without the option.


_COMPANION = re.compile(rf"\{{.*\}}:({'|'.join(QueueKeys._fields[1:])}|routes)", re.DOTALL)


def common_keys(options: RedisOptions) -> CommonKeys:
    prefix = options.global_keyprefix
    schedule = encode(prefix + options.schedule_key)
    return CommonKeys(
        schedule,
        b"{%b}:routes" % schedule,
        encode(f"{prefix}{_OURS}queues"),
        encode(prefix + (options.stats_key or f"{_OURS}stats")),
    )


def queue_keys(options: RedisOptions, queue: str) -> QueueKeys:
    key = options.global_keyprefix + queue
    if (
        queue in (options.schedule_key, options.stats_key)
        or queue.startswith(_OURS)
        or _COMPANION.fullmatch(key)
    ):
        raise ConfigurationError(f"{queue!r:.200} cannot name a queue: that Redis key has another use")
    return QueueKeys(encode(key), *(encode(f"{{{key}}}:{role}") for role in QueueKeys._fields[1:]))


def records_key(options: ConnectionOptions, table: str) -> bytes:
    return encode(f"{options.global_keyprefix}{_OURS}records:{table}")


def shutdown_key(options: ConnectionOptions, name: str | None) -> bytes:
    return encode(options.global_keyprefix + (name or "hermes_shutdown"))
