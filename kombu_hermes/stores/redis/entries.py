"""An entry is how a body lies in a key of ours: ``<place> <lane> <crashes> <body>``.

The lane is a digit in a private queue, and ``s`` for a body whose home is the key that PHP reads.
The place sorts it among the others there. The crashes are ``-`` until it has been delivered once.
"""

import os
import re
import time

from kombu_hermes.stores.values import Claim

SHARED_LANE = b"s"
_NEVER_DELIVERED = b"-"
_match_header = re.compile(rb"\S+ ([0-9s]) (-|[0-9]{1,18}) ").match
_LAST_MOMENT = 9.9e9  # The year 2283, past which a place would need another digit.


def new_token() -> bytes:
    return os.urandom(10).hex().encode()


def new_place(lane: bytes, due: float | None = None) -> bytes:
    if lane != SHARED_LANE:
        # Nanoseconds, then noise that keeps equal bodies apart.
        moment = time.time_ns() if due is None else int(min(due, _LAST_MOMENT) * 1e9)
        return b"%019d-%b" % (moment, os.urandom(4).hex().encode())
    # A score. The present is written as a fraction of 1: that keeps the order, and is due by any clock,
    # also to PHP, which compares with whole seconds.
    return b"0.%016d" % (time.time_ns() // 1000) if due is None else b"%r" % due


def shared_place(microseconds: int) -> bytes:
    """The place of a shared entry in ``ordered``: a score, whose last digits keep equal bodies apart."""
    return b"0.%016d%010d" % (microseconds, int.from_bytes(os.urandom(4), "big"))


def moment_of(place: bytes) -> float | None:
    """When the message at this place fell due. PHP's score of 0 does not say."""
    if place[19:20] == b"-" and place[:19].isdigit():
        return int(place[:19]) / 1e9
    score = float(place)
    return None if score <= 0 else score * 1e10 if score < 1 else score


def join(place: bytes, lane: bytes, body: bytes, crashes: int = 0) -> bytes:
    return b" ".join((place, lane, b"%d" % crashes if crashes else _NEVER_DELIVERED, body))


def lane_and_body(entry: bytes) -> tuple[bytes, bytes]:
    header = _match_header(entry)
    return (header[1], entry[header.end() :]) if header else (b"0", entry)


def to_claim(queue: str, token: bytes, entry: bytes) -> Claim:
    if (header := _match_header(entry)) is None:
        return Claim(queue, entry, token, problem="Another program wrote it into a key of kombu-hermes's own")
    crashes, body = header[2], entry[header.end() :]
    if crashes == _NEVER_DELIVERED:
        return Claim(queue, body, token)
    return Claim(queue, body, token, int(crashes), redelivered=True)
