"""The records that Horizon's dashboard shows, written as its own listeners write them."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from kombu_hermes.error_log import ErrorLog
from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.formats.hermes import numeric
from kombu_hermes.formats.laravel import fields_of
from kombu_hermes.stores.laravel import steps
from kombu_hermes.stores.laravel.keys import KeyMap
from kombu_hermes.stores.laravel.options import LaravelOptions
from kombu_hermes.stores.laravel_app import exception_text
from kombu_hermes.stores.redis.client import RedisClient, decode
from kombu_hermes.stores.redis.scripts import Script
from kombu_hermes.stores.redis.writes import in_chunks
from kombu_hermes.stores.values import Claim, Failure, State, Stored

#: A job's id names its record, so it must not be able to name another of Horizon's keys.
_ID = re.compile(r"[0-9A-Za-z-]{16,64}")

#: A payload, and what the script needs to know beside it.
_Job = tuple[bytes, dict[str, Any]]


class Horizon:
    """Does nothing without ``horizon_prefix``. A record that cannot be written never holds up its job."""

    def __init__(self, client: RedisClient, keys: KeyMap, options: LaravelOptions) -> None:
        self._client = client
        self._keys = keys
        self._options = options
        self._prefix = options.horizon_prefix or ""
        self._errors = ErrorLog()
        self.is_on = bool(self._prefix)

    def pushed(self, queue: str, bodies: Iterable[bytes]) -> None:
        """Call this first, as a worker may finish the job at once. It raises if Redis is away."""
        try:
            self._write(steps.HORIZON_PUSHED, queue, ((body, {}) for body in bodies))
        except StoreUnavailable:
            raise
        except StoreError as error:
            self._log(error)

    def reserved(self, queue: str, claims: Iterable[Claim]) -> None:
        self._record(steps.HORIZON_RESERVED, queue, _held(claims))

    def released(self, claim: Claim, queue: str) -> None:
        self._record(steps.HORIZON_RELEASED, queue, _held([claim]))

    def completed(self, claim: Claim) -> None:
        self._record(steps.HORIZON_COMPLETED, claim.queue, _held([claim]))

    def failed(self, queue: str, body: bytes, failure: Failure, place: str) -> None:
        facts = {"exception": exception_text.readable(failure), "place": place}
        self._record(steps.HORIZON_FAILED, queue, [(body, facts)])

    def removed(self, stored: Stored) -> None:
        status = "failed" if stored.state is State.FAILED else "pending"
        self._record(steps.HORIZON_REMOVED, stored.queue, [(stored.body, {"status": status})])

    def retried(self, queue: str, cursor: bytes) -> tuple[bytes, dict[str, str]]:
        """The next cursor, and the places, by id, of some of our failures that Horizon has retried."""
        cursor, found = self._client.run(
            steps.HORIZON_RETRIED, (self._keys.in_horizon(queue),), (self._prefix, cursor)
        )
        return cursor, {decode(job_id): decode(place) for job_id, place in found}

    def retry_of(self, stored: Stored) -> dict[str, str]:
        """The same, for one failed job."""
        if not (job_id := _id_in(fields_of(stored.body))):
            return {}
        index, record = self._keys.in_horizon(stored.queue), self._prefix + job_id
        place, is_retried = self._client.pipeline(
            [(b"HGET", index, job_id), (b"HEXISTS", record, "retried_by")]
        )
        return {job_id: decode(place)} if place and is_retried else {}

    def _record(self, script: Script, queue: str, jobs: Iterable[_Job]) -> None:
        try:
            self._write(script, queue, jobs)
        except StoreError as error:
            self._log(error)

    def _log(self, error: StoreError) -> None:
        self._errors.log(StoreError(f"Horizon will not show what became of a job: {error}"))

    def _write(self, script: Script, queue: str, jobs: Iterable[_Job]) -> None:
        if not self.is_on:
            return
        options = self._options
        kept = math.ceil(options.horizon_keep_recent), math.ceil(options.horizon_keep_failed)
        head = (self._prefix, options.queue_connection, queue, *kept)
        for chunk in in_chunks(jobs, lambda job: len(job[0])):
            if arguments := [each for job in chunk for each in _arguments(*job)]:
                self._client.run(script, (self._keys.in_horizon(queue),), (*head, *arguments))


def _held(claims: Iterable[Claim]) -> Iterator[_Job]:
    return ((each.handle.member, {"token": decode(each.handle.token)}) for each in claims if each.handle)


def _id_in(fields: dict[str, Any], *names: str) -> str | None:
    found = next(filter(None, map(fields.get, names or ("uuid", "id"))), None)
    return found if isinstance(found, str) and _ID.fullmatch(found) else None


def _arguments(body: bytes, facts: dict[str, Any]) -> tuple[str | bytes, ...]:
    """Nothing for a job with no usable id."""
    fields = fields_of(body)
    if not (job_id := _id_in(fields)):
        return ()
    tags = fields.get("tags")
    listed = tags.values() if isinstance(tags, dict) else tags if isinstance(tags, list) else ()
    facts = facts | {
        "tags": [str(tag) for tag in listed if type(tag) in (str, int)],
        "attempts": numeric(fields.get("attempts")) or 0,
        "silenced": bool(fields.get("silenced")),
        "retry_of": _id_in(fields, "retry_of") or False,
    }
    name = str(fields.get("displayName") or fields["job"])
    return job_id, _utf8(name), body, _utf8(json.dumps(facts, ensure_ascii=False))


def _utf8(text: str) -> bytes:
    """Horizon's pages fail as a whole on text that is not UTF-8."""
    return text.encode(errors="replace")
