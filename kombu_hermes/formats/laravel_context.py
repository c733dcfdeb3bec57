"""Laravel's Context in a job: visible and hidden entries, each serialized by PHP on its own."""

import contextlib
from typing import Any

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.php import reader, writer
from kombu_hermes.message import NO_CONTEXT, Context

CONTEXT_KEY = "illuminate:log:context"
#: Starts the names of the hidden entries that describe a unique job's lock.
LOCK_ENTRY = "laravel_unique_job_"


def read_context(document: dict[str, Any]) -> Context:
    """Leaves out the lock's entries, which would make a job that inherits them look unique."""
    if CONTEXT_KEY not in document:
        return NO_CONTEXT
    data = entries(document, "data")
    hidden = {
        name: text for name, text in entries(document, "hidden").items() if not name.startswith(LOCK_ENTRY)
    }
    return Context(unserialized(data), {"data": data, "hidden": hidden}) if data or hidden else NO_CONTEXT


def write_context(context: Context) -> dict[str, dict[str, str]]:
    return context.serialized or {
        "data": {name: writer.dumps(value) for name, value in context.items()},
        "hidden": {},
    }


def entries(document: dict[str, Any], part: str) -> dict[str, str]:
    """The serialized entries of the part "data" or "hidden"."""
    context = document.get(CONTEXT_KEY)
    found = context.get(part) if isinstance(context, dict) else None
    pairs = found.items() if isinstance(found, dict) else enumerate(found) if isinstance(found, list) else ()
    return {str(name): text for name, text in pairs if isinstance(text, str)}


def unserialized(serialized: dict[str, str]) -> dict[str, Any]:
    """An entry that cannot be plain data is left out."""
    values = {}
    for name, text in serialized.items():
        with contextlib.suppress(SerializeError):
            values[name] = reader.loads(text.encode(errors="surrogatepass")).value
    return values
