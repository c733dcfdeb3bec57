"""Rate: when each key's next message may start.

A message that comes too early books a turn, and waits for it in the store. A prefetched message can still be
held up behind a long task, so the pool spaces the starts once more, just before each.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from celery_hermes.limits.keys import digest
from kombu_hermes.stores import removals
from kombu_hermes.stores.base import Records

T = TypeVar("T")

TABLE = "rates"
#: From a digest of a key and a message's id, to the turn that the message has booked.
TICKETS = "turns"
#: A message whose turn has come is let through this much off the beat, and the pool evens that out.
_SLACK_SECONDS = 0.25
#: A wait this short costs less in the pool than in the store.
_NO_WAIT_SECONDS = 0.02
_LONGEST_POOL_WAIT = 1.5
_TICKET_SECONDS = 60.0
#: If the last start seems to lie this far ahead, the clock has been put back.
_CLOCK_SECONDS = 10.0
#: A message that expires this soon after its turn might miss it.
_EXPIRY_MARGIN_SECONDS = 1.0


class Pace(NamedTuple):
    """One key of one Rate."""

    digest: str
    interval: float


@dataclass
class _Turns:
    """One key's record. Each time is the earliest for the next message, at one stage."""

    book_at: float = 0.0
    admit_at: float = 0.0
    start_at: float = 0.0
    interval: float = 0.0
    #: What ``removals.token`` gave when ``book_at`` was last known to be right.
    token: str = ""


def wait_until(
    records: Records, paces: Sequence[Pace], id: str, expires: float, backlog: Callable[[], int]
) -> float | None:
    """The time until which the message must wait in the store, or None if it may go to the pool.

    The slowest rate must come first, so that no message books a turn of a quick one which it cannot use.
    """
    for index, pace in enumerate(paces):
        if (turn := _book(records, pace, id, expires, backlog)) is not None:
            for passed in paces[:index]:
                _keep_turn(records, passed, id, turn)
            return turn
    for pace in paces:
        records.delete(TICKETS, digest(pace.digest, id))
    return None


def _book(records: Records, pace: Pace, id: str, expires: float, backlog: Callable[[], int]) -> float | None:
    ticket = digest(pace.digest, id)
    has_ticket = records.get(TICKETS, ticket) is not None

    def change(turns: _Turns, now: float) -> float | None:
        earliest = max(turns.admit_at, turns.start_at)
        if has_ticket and earliest <= now + _SLACK_SECONDS:
            turns.admit_at = max(earliest, now - _SLACK_SECONDS) + pace.interval
            return None
        # The previous turn started late, so this one waits a little.
        if has_ticket and earliest < now + pace.interval / 2:
            return earliest
        if turns.book_at > now and (token := removals.token(records)) != turns.token:
            # Booked turns may have lost their messages to a purge or a cancel.
            turns.book_at, turns.token = (
                min(turns.book_at, max(earliest, now) + backlog() * pace.interval),
                token,
            )
        turn = max(now, earliest, turns.book_at)
        if turn > max(now + _NO_WAIT_SECONDS, expires - _EXPIRY_MARGIN_SECONDS):
            # If such messages booked, all the turns would soon lie beyond every message's expiry.
            return max(expires, now + _SLACK_SECONDS)
        turns.book_at = turn + pace.interval
        if turn > now + _NO_WAIT_SECONDS:
            return turn
        turns.admit_at = turn + pace.interval
        return None

    turn = _change(records, pace, change)
    if turn is not None and turn < expires:
        records.set(TICKETS, ticket, repr(turn))
    return turn


def _keep_turn(records: Records, pace: Pace, id: str, until: float) -> None:
    """Undo an admission, and let the message have it when it comes back."""

    def change(turns: _Turns, now: float) -> None:
        turns.admit_at -= pace.interval

    _change(records, pace, change)
    records.set(TICKETS, digest(pace.digest, id), repr(until))


def sleep_until_start(records: Records, pace: Pace) -> bool:
    """False if the wait would be long. The message then goes back to book another turn."""

    def change(turns: _Turns, now: float) -> float | None:
        start = max(now, turns.start_at)
        if start > now + _LONGEST_POOL_WAIT:
            return None
        turns.start_at = start + pace.interval
        return time.monotonic() + start - now

    wake_at = _change(records, pace, change)
    if wake_at is not None:
        time.sleep(max(wake_at - time.monotonic(), 0))
    return wake_at is not None


def sweep_keys(records: Records) -> None:
    found = records.all(TABLE)
    now = records.now() if found else 0.0
    for key, text in found.items():
        turns = _parse(text)
        if max(turns.book_at, turns.admit_at, turns.start_at) < now:
            records.swap(TABLE, key, text, None)


def sweep_tickets(records: Records) -> None:
    """A message that has lost its ticket only books again."""
    tickets, now = records.all(TICKETS), records.now()
    for key, turn in tickets.items():
        if float(turn) < now - _TICKET_SECONDS:
            records.swap(TICKETS, key, turn, None)


def _parse(text: str | None) -> _Turns:
    return _Turns(*json.loads(text)[1:]) if text else _Turns()


def _change(records: Records, pace: Pace, change: Callable[[_Turns, float], T]) -> T:
    while True:
        old = records.get(TABLE, pace.digest)
        turns, now = _parse(old), records.now()
        if old and turns.interval != pace.interval:  # The rate has been changed.
            shift = pace.interval - turns.interval
            turns = _Turns(0.0, turns.admit_at + shift, turns.start_at + shift)
        if max(turns.admit_at, turns.start_at) > now + pace.interval + _CLOCK_SECONDS:
            turns.book_at = turns.admit_at = turns.start_at = now + pace.interval
        turns.interval = pace.interval
        result, new = change(turns, now), json.dumps([1, *vars(turns).values()])
        if new == old or records.swap(TABLE, pace.digest, old, new):
            return result
