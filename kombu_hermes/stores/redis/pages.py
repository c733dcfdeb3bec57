"""Reads a key in pages.

Redis pages by count, and tells no size beforehand. So a scan starts with one message, and sizes each page
by the bytes of the last.
"""

from collections.abc import Callable, Iterator
from typing import Any

from kombu_hermes.stores.redis.client import Argument, RedisClient
from kombu_hermes.stores.redis.scripts import MOST_BYTES, Script

_LONGEST_PAGE = 1000
_GROWTH = 4
_LIST_PAGE = Script.load(__package__, "list_page")


def follow(fetch: Callable[[bytes, int], Any]) -> Iterator[Any]:
    """``fetch(cursor, count)`` answers as SCAN does, and adds the bytes read if the page hides them."""
    cursor, count = b"0", 1
    while True:
        cursor, page, *size = fetch(cursor, count)
        yield page
        if cursor == b"0":
            return
        count = _next_count(count, size[0] if size else sum(map(len, page)))


def list_pages(client: RedisClient, key: bytes) -> Iterator[list[bytes]]:
    """Misses no body that stays in the list, whatever leaves it meanwhile."""
    resume: tuple[Argument, ...] = ()
    # Counted first, so that a busy producer cannot keep the scan going for ever.
    left, count = client.call(b"LLEN", key), 1
    while left > 0:
        start, bodies = client.run(_LIST_PAGE, (key,), (count + 1, *resume))
        yield bodies[:count]
        if len(bodies) <= count:
            return
        resume, left = (start + count, bodies[count]), left - count
        count = _next_count(count, sum(map(len, bodies)))


def _next_count(count: int, size: int) -> int:
    fitting = count * MOST_BYTES // size if size else count + 1
    return max(1, min(fitting, count * _GROWTH, _LONGEST_PAGE))
