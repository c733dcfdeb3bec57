"""The mark on a job that we have reserved.

Laravel reserves a job by decoding it, adding an attempt and encoding it again, which damages its data. We
leave the bytes alone, and put a mark before the closing brace::

    , "attempts":2, "kombuDelivery":"<crashes>:<token>"

PHP, Redis's Lua and Python all take the last of two equal keys. A reserved job's mark gives the counts
that hold should the reservation lapse, so it is right whichever side moves the job back. The token makes
each reservation a member of its own. Laravel's pop writes no spaces, so its output is never taken for a mark.
"""

import json
import re
from typing import NamedTuple

_MARK = re.compile(rb', "attempts":(\d{1,10}), "kombuDelivery":"(\d{1,10}):([0-9a-f]{1,32})"(?=\}\Z)')
_LONGEST = 100  # lua/reserve.lua looks as far.


class Marked(NamedTuple):
    """A reserved job, split into its own bytes and the values of our mark."""

    head: bytes
    tail: bytes  # The closing brace, and any white space after it.
    attempts: int
    crashes: int
    token: bytes

    @property
    def original(self) -> bytes:
        return self.head + self.tail

    def uncounted(self) -> bytes:
        """The job as it was before this reservation, marked as delivered."""
        mark = b', "attempts":%d, "kombuDelivery":"%d:%b"' % (self.attempts - 1, self.crashes - 1, self.token)
        return self.head + mark + self.tail


def parse(job: bytes) -> Marked | None:
    end = len(job.rstrip(b" \t\r\n"))
    found = _MARK.search(job, max(0, end - _LONGEST), end)
    if not found:
        return None
    return Marked(job[: found.start()], job[found.end() :], int(found[1]), int(found[2]), found[3])


def original(job: bytes) -> bytes:
    marked = parse(job)
    return marked.original if marked else job


def with_crashes(job: bytes, crashes: int, token: bytes) -> bytes:
    """A new job that starts with this count of crashes, and keeps its attempts."""
    if not crashes:
        return job
    attempts = json.loads(job).get("attempts")
    head, brace, space = original(job).rpartition(b"}")
    return Marked(head, brace + space, int(attempts or 0) + 1, crashes + 1, token).uncounted()


def presented(job: bytes) -> bytes:
    """A waiting job for its readers: as it was dispatched, unless crashes have cost it attempts."""
    marked = parse(job)
    return marked.original if marked and not marked.crashes else job
