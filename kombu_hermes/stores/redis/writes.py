"""Sends new messages to Redis: one at a time, or many in a round trip."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from kombu_hermes.errors import StoreError
from kombu_hermes.stores.redis.client import Argument, Command, RedisClient
from kombu_hermes.stores.redis.scripts import MOST_BYTES, Script

T = TypeVar("T")

_MOST_MESSAGES = 1000


class Write(NamedTuple):
    """The command that stores one message. Neighbours with the same head are sent as one command."""

    head: tuple[Argument, ...]  # With a script, it starts at the number of keys.
    tail: tuple[Argument, ...]
    size: int
    script: Script | None = None
    listing: tuple[Argument, ...] | None = None  # A command that goes first, to list the queue.


@dataclass(slots=True)
class _Merged:
    """One command, and the places in the batch of the messages that it stores."""

    command: list[Argument]
    indexes: list[int]


def in_chunks(values: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Split the values so that no chunk holds Redis for long. A large value goes alone."""
    chunk: list[T] = []
    total = 0
    for value in values:
        size = size_of(value)
        if chunk and (total + size > MOST_BYTES or len(chunk) == _MOST_MESSAGES):
            yield chunk
            chunk, total = [], 0
        chunk.append(value)
        total += size
    if chunk:
        yield chunk


def write_one(client: RedisClient, write: Write) -> None:
    head, tail, _, script, listing = write
    if script:
        end = int(head[0]) + 1
        client.run(script, head[1:end], head[end:] + tail)
    else:
        client.pipeline((listing, head + tail) if listing else (head + tail,))


def write_many(client: RedisClient, writes: Iterable[Write], on_stored: Callable[[int], None]) -> None:
    """One round trip for each chunk. A refusal is raised once the rest of its chunk has been reported."""
    start = 0
    for chunk in in_chunks(writes, lambda write: write.size):
        merged = _merge(chunk, start)
        start += len(chunk)
        replies = client.attempt([each.command for each in merged])
        for each, reply in zip(merged, replies, strict=True):
            if not isinstance(reply, StoreError):
                for index in each.indexes:
                    on_stored(index)
        for reply in replies:
            if isinstance(reply, StoreError):
                raise reply


def _merge(chunk: list[Write], start: int) -> list[_Merged]:
    listings = dict.fromkeys(write.listing for write in chunk)
    merged = [_Merged(list(listing), []) for listing in listings if listing]
    loaded: set[Script] = set()
    last = None
    for index, (head, tail, _, script, _) in enumerate(chunk, start):
        if (script, head) != last:
            last = script, head
            merged.append(_Merged([*_invocation(script, loaded), *head], []))
        merged[-1].command += tail
        merged[-1].indexes.append(index)
    return merged


def _invocation(script: Script | None, loaded: set[Script]) -> Command:
    """A script's source goes with its first use, since sending it again later would upset the order."""
    if script is None:
        return ()
    if script in loaded:
        return b"EVALSHA", script.sha
    loaded.add(script)
    return b"EVAL", script.source
