"""Python's side of lua/reserve.lua."""

import secrets
from typing import NamedTuple

from kombu_hermes.options import Options
from kombu_hermes.stores.laravel import marks
from kombu_hermes.stores.redis.client import Argument
from kombu_hermes.stores.redis.options import ConnectionOptions
from kombu_hermes.stores.redis.presence import GRACE
from kombu_hermes.stores.values import Claim, Failure

_UNREADABLE = 'The body is not a Laravel job: it is not a JSON object that names a "job"'


class Reservation(NamedTuple):
    """A claim's handle. A job that went straight to failed has None instead, and nothing to settle."""

    member: bytes
    token: bytes


def new_token(holder: bytes = b"") -> str:
    """One that starts with its holder has 28 digits, and any other 24. A job's number is added to it."""
    return holder.decode() + secrets.token_hex(8 if holder else 12)


def lease_of(options: ConnectionOptions, token: bytes | str) -> float:
    """Laravel's pop knows no time of grace, so a token with a holder has it in its lease."""
    return options.lease_seconds + (GRACE if len(token) >= 28 else 0)


def arguments(options: ConnectionOptions, holder: bytes = b"") -> tuple[Argument, ...]:
    failures = (Failure(reason).to_bytes() for reason in (_too_large(options), _UNREADABLE))
    token = new_token(holder)
    return lease_of(options, token), token, options.max_message_bytes, *failures


def to_claim(options: Options, queue: str, outcome: bytes, member: bytes) -> Claim:
    marked = marks.parse(member) if outcome in (b"first", b"again") else None
    if marked is None:
        return Claim(
            queue, member, None, problem=_too_large(options) if outcome == b"too_large" else _UNREADABLE
        )
    crashes = marked.crashes - 1
    body = marked.uncounted() if crashes else marked.original
    return Claim(queue, body, Reservation(member, marked.token), crashes, redelivered=outcome == b"again")


def released(reservation: Reservation, *, crashed: bool) -> bytes:
    """The job to put back. Only a crash costs an attempt."""
    marked = marks.parse(reservation.member)
    return reservation.member if crashed or marked is None else marked.uncounted()


def _too_large(options: Options) -> str:
    return f"The body is larger than max_message_bytes, which is {options.max_message_bytes}"
