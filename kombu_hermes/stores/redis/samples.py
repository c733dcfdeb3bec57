"""Looks at a few members of a key, to tell whether Hermes wrote it."""

from kombu_hermes.errors import SerializeError
from kombu_hermes.options import Options
from kombu_hermes.stores.redis.client import Command, RedisClient, decode
from kombu_hermes.stores.redis.errors import WrongType


def kind_of(client: RedisClient, key: str | bytes) -> str:
    return decode(client.call(b"TYPE", key))


def sample(client: RedisClient, key: str | bytes, kind: str, count: int) -> list[bytes]:
    """Up to ``count`` members, if the key is a set, a sorted set or a list, and of this kind."""
    commands: dict[str, Command] = {
        "set": (b"SRANDMEMBER", key, count),
        "zset": (b"ZRANGE", key, 0, count - 1),
        "list": (b"LRANGE", key, 0, count - 1),
    }
    try:
        return list(client.call(*commands[kind])) if kind in commands else []
    except WrongType:
        return []


def is_message(options: Options, body: bytes) -> bool:
    """Whether a shared queue could hold this body."""
    queue = next(iter(options.shared_queues()), "")
    try:
        options.format_for(queue).decode(body, queue)
    except SerializeError:
        return False
    return True


def holds_messages(client: RedisClient, key: str | bytes, kind: str) -> bool:
    return any(is_message(client.options, body) for body in sample(client, key, kind, 3))
