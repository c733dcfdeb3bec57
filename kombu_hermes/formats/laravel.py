"""Laravel's job payload, as written by 5.1 to 13."""

import hashlib
import math
import secrets
import time
from datetime import datetime
from typing import Any

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats import json_text
from kombu_hermes.formats.base import Envelope, Extension, Format, JobPolicy
from kombu_hermes.formats.hermes import check_message, numeric, read_extension
from kombu_hermes.formats.laravel_command import OBJECT_JOB, read_job
from kombu_hermes.formats.laravel_context import CONTEXT_KEY, read_context, write_context
from kombu_hermes.formats.php import writer
from kombu_hermes.message import Message, unix_seconds

#: The key with which the store marks a job that it has delivered.
DELIVERY_KEY = "kombuDelivery"
_MODEL = r"Illuminate\Contracts\Database\ModelIdentifier"


class LaravelFormat(Format):
    """Reads and writes Laravel's job payload."""

    def decode(self, body: bytes, queue: str) -> Envelope:
        document = _load(body)
        job = read_job(document)
        retries = _retries(document)
        message = Message(
            job.type,
            job.payload,
            _identity(document, body),
            _created(document),
            numeric(document.get("availableAt")),
            retries,
            read_context(document),
        )
        return Envelope(message, read_extension(document), _policy(document, retries), job.unsupported)

    def encode(self, message: Message, queue: str, extension: Extension | None = None) -> bytes:
        check_message(message)
        document: dict[str, Any] = {"uuid": message.id}
        # What kombu publishes must read back unchanged, and only a string job's JSON promises that.
        if extension is None and "\\" in message.type and "@" not in message.type:
            document |= _object_job(message)
        else:
            name = message.type.partition("@")[0] if extension is None else message.type
            document |= {"displayName": name, "job": message.type, **_rules({}), "data": message.payload}
        document |= {
            "createdAt": int(message.created),
            "pushedAt": repr(message.created),  # Horizon's field. As text, Laravel's pop cannot round it.
            "id": secrets.token_hex(16),  # Equal bodies would collapse in a sorted set.
        }
        if not message.context.is_blank:
            document[CONTEXT_KEY] = write_context(message.context)
        return json_text.dumps(_stamped(document, message, extension), for_php=True)

    def revise(self, body: bytes, message: Message, queue: str, extension: Extension) -> bytes:
        document = _load(body)
        document.pop(DELIVERY_KEY, None)
        document.setdefault("uuid", message.id)
        document.setdefault("createdAt", int(message.created))
        return json_text.dumps(_stamped(document, message, extension), for_php=False)


def fields_of(body: bytes) -> dict[str, Any]:
    """A job's top-level fields, or none if the body is no job."""
    try:
        return _load(body)
    except SerializeError:
        return {}


def fell_due(body: bytes) -> float | None:
    """When a waiting job became ready, if it says. Laravel dates its jobs from 12, and never its retries."""
    try:
        document = _load(body)
    except SerializeError:
        return None
    if numeric(document.get("attempts")) and "availableAt" not in document:
        return None
    due, created = numeric(document.get("availableAt")), _created(document)
    if due is None and created is not None and "backoff" in document:
        due = created + (numeric(document.get("delay")) or 0)
    times = [moment for moment in (due, created) if moment is not None]
    return min(max(times), time.time()) if times else None


def replayable(body: bytes) -> bytes:
    """A failed job as it is, unless a worker would refuse it. Then it starts afresh, as by queue:retry."""
    try:
        document = _load(body)
        retries = _retries(document)
        if not _policy(document, retries).refusal(retries):
            return body
        document |= {name: None for name in ("retryUntil", "timeoutAt") if name in document}
        document["attempts"] = _first_attempt(document)
        return json_text.dumps(document, for_php=False)
    except SerializeError:
        return body


def _created(document: dict[str, Any]) -> float | None:
    return numeric(document.get("pushedAt", document.get("createdAt")))


def _load(body: bytes) -> dict[str, Any]:
    document = json_text.loads(body)
    if not isinstance(document, dict) or not isinstance(document.get("job"), str) or not document["job"]:
        raise SerializeError('The body is not a Laravel job: it names no "job"')
    return document


def _first_attempt(document: dict[str, Any]) -> int:
    """5.4 began both to count from 0 and to write a display name."""
    return int("id" in document and "displayName" not in document)


def _retries(document: dict[str, Any]) -> int:
    return max(0, int(numeric(document.get("attempts")) or 0) - _first_attempt(document))


def _identity(document: dict[str, Any], body: bytes) -> str:
    for key in ("uuid", "id"):
        if type(document.get(key)) in (str, int) and document[key] != "":
            return str(document[key])
    return hashlib.sha256(body).hexdigest()[:32]


def _policy(document: dict[str, Any], retries: int) -> JobPolicy:
    tries, exceptions = numeric(document.get("maxTries")), numeric(document.get("maxExceptions"))
    max_retries = None if tries is None else math.inf if tries == 0 else max(0, int(tries) - 1)
    retry_until = numeric(document.get("retryUntil", document.get("timeoutAt"))) or None
    if exceptions is not None and retries + 1 >= exceptions and (retry_until or math.inf) > time.time():
        # Laravel counts exceptions in its cache, out of our sight, so each earlier attempt counts as one.
        max_retries = retries if max_retries is None or retry_until else min(retries, max_retries)
        retry_until = None
    # Until 7, "delay" was the backoff. Since 12 it is the delay of the dispatch, beside "backoff".
    backoff = document.get("backoff", document.get("delay"))
    steps = backoff.split(",", 1000) if isinstance(backoff, str) else [] if backoff is None else [backoff]
    timeout = numeric(document.get("timeout"))
    return JobPolicy(
        max_retries,
        tuple(max(0.0, numeric(step) or 0.0) for step in steps),
        retry_until,
        timeout if timeout and timeout > 0 else None,
    )


def _object_job(message: Message) -> dict[str, Any]:
    name = writer.class_name(message.type)
    properties = message.payload or {}
    if not isinstance(properties, dict):
        raise SerializeError(
            "An object job's payload must be a dict of its properties. "
            "For a string job, name the method too: Class@method"
        )
    command = writer.dumps(writer.PhpObject(name, properties))
    data = {"commandName": name, "command": command}
    return {"displayName": name, "job": OBJECT_JOB, **_rules(properties), "data": data, **_tags(properties)}


def _tags(properties: dict[str, Any]) -> dict[str, list[str]]:
    """For Horizon: a public list named ``tags``, or else the job's models, as Horizon would tag them."""
    given = properties.get("tags")
    tags = [tag for tag in given if isinstance(tag, str)] if isinstance(given, (list, tuple)) else []
    for marked in () if tags else properties.values():
        value = marked.value if isinstance(marked, (writer.Protected, writer.Private)) else marked
        if isinstance(value, writer.PhpObject) and value.class_name.lstrip("\\") == _MODEL:
            model, keys = value.properties.get("class"), value.properties.get("id")
            tags += (f"{model}:{key}" for key in (keys if isinstance(keys, (list, tuple)) else [keys]))
    return {"tags": tags} if tags else {}


def _rules(properties: dict[str, Any]) -> dict[str, Any]:
    """Workers read these beside the command. Laravel's dispatcher copies them from public properties."""

    def public(name: str) -> Any:
        value = properties.get(name)
        if isinstance(value, datetime):
            return int(unix_seconds(value))
        return None if isinstance(value, (writer.Protected, writer.Private)) else value

    # A timeout that is no number kills every PHP worker that takes the job, whatever its tries.
    for name in ("tries", "maxExceptions", "timeout", "retryUntil"):
        if public(name) is not None and numeric(public(name)) is None:
            raise SerializeError(f"Laravel's worker reads the property {name!r}, which must be a number")
    backoff = public("backoff")
    steps = backoff if isinstance(backoff, (list, tuple)) else [backoff]
    return {
        "maxTries": public("tries"),
        "maxExceptions": public("maxExceptions"),
        "failOnTimeout": public("failOnTimeout") or False,
        "backoff": None if backoff is None else ",".join(map(str, steps)),
        "timeout": public("timeout"),
        "retryUntil": public("retryUntil"),
        "deleteWhenMissingModels": bool(public("deleteWhenMissingModels")),
    }


def _stamped(document: dict[str, Any], message: Message, extension: Extension | None) -> dict[str, Any]:
    document["attempts"] = message.retries + _first_attempt(document)
    document.pop("availableAt", None)
    if message.execute_at is not None:
        document["availableAt"] = repr(message.execute_at)
    if extension is not None:
        document["kombu"] = extension
    return document
