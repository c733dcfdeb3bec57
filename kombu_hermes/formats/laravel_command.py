"""What a Laravel job asks for, and whether anything but PHP can do it."""

import re
from typing import Any, NamedTuple

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.php import reader

OBJECT_JOB = "Illuminate\\Queue\\CallQueuedHandler@call"

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OLD_CLOSURE_JOB = "IlluminateQueueClosure"
# These carry the application's own class, which the display name gives.
WRAPPERS = frozenset(
    {
        "Illuminate\\Broadcasting\\BroadcastEvent",
        "Illuminate\\Events\\CallQueuedListener",
        "Illuminate\\Mail\\SendQueuedMailable",
        "Illuminate\\Notifications\\SendQueuedNotifications",
    }
)
# A property that is set when Laravel's worker has more to do than to call handle().
_DUTIES = {
    "chained": "it is part of a chain",
    "chainCatchCallbacks": "it is part of a chain",
    "debounceOwner": "it is debounced",
    "middleware": "it has middleware",
}


class JobCall(NamedTuple):
    """What a job's payload asks a worker to run."""

    type: str
    payload: Any = None
    unsupported: str | None = None


def read_job(document: dict[str, Any]) -> JobCall:
    job = _object_job(document) if document["job"] == OBJECT_JOB else _string_job(document)
    return job._replace(unsupported=job.unsupported and f"Only PHP can run this job: {job.unsupported}")


def _string_job(document: dict[str, Any]) -> JobCall:
    name, data = document["job"], document.get("data")
    if name == _OLD_CLOSURE_JOB:
        return JobCall(name, unsupported="it is a closure")
    if name != document.get("displayName"):  # A Celery task's name may hold an @.
        name = name.partition("@")[0]
    return JobCall(name.removeprefix("\\"), None if data == "" else data)


def _object_job(document: dict[str, Any]) -> JobCall:
    data = document.get("data")
    if not isinstance(data, dict) or not isinstance(command := data.get("command"), str):
        raise SerializeError('The object job has no "command"')
    declared = data.get("commandName")
    name = declared.partition("@")[0] if isinstance(declared, str) else OBJECT_JOB.partition("@")[0]
    if command.startswith("eyJ"):  # The base64 of a JSON object.
        return JobCall(name, unsupported="it is encrypted")
    if command.startswith("C:"):
        return JobCall(name, unsupported="it serializes itself")
    if not command.startswith("O:"):
        raise SerializeError('The job\'s "command" is not a serialized PHP object')
    try:
        properties, classes = reader.loads(command.encode(errors="surrogatepass"))
    except reader.BeyondLimits as error:
        return JobCall(name, unsupported=str(error))
    name = properties.pop(reader.CLASS_KEY)
    if name in WRAPPERS and isinstance(document.get("displayName"), str):
        name = document["displayName"]
    return JobCall(name, properties, _duty(properties, classes))


def _duty(properties: dict[str, Any], classes: frozenset[str]) -> str | None:
    for name, duty in _DUTIES.items():
        if properties.get(name):
            return duty
    # A batch's id is a UUID, so anything else under this common name is the application's own.
    if isinstance(batch := properties.get("batchId"), str) and _UUID.fullmatch(batch):
        return "it is part of a batch"
    return "it holds a closure" if any(name.endswith("SerializableClosure") for name in classes) else None
