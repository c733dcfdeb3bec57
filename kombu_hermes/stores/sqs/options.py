"""The options of ``hermes-sqs://``, under kombu's names."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kombu_hermes.options import Options, flag, option, seconds, text
from kombu_hermes.stores.sqs import limits


def _between(least: int, most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not least <= seconds(value) <= most:
            raise ValueError(f"SQS allows {least} to {most}")
        return math.ceil(float(value))

    return parse


def _prefix(value: Any) -> str:
    if not limits.NAME.fullmatch(text(value) + "q"):
        raise ValueError("SQS allows only ASCII letters, digits, hyphens and underscores")
    return str(value)


def _queue_urls(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError("expected a table such as {'hermes': {'url': 'https://...'}}")
    for name, entry in value.items():
        if not isinstance(entry, Mapping) or set(entry) != {"url"}:
            raise ValueError(f"the entry {name!r} must hold 'url' and nothing else")
        if text(entry["url"]).endswith(".fifo"):
            raise ValueError(f"{name!r} is a FIFO queue, and only standard queues are supported")
    return {text(name): entry["url"] for name, entry in value.items()}


@dataclass(frozen=True)
class SqsOptions(Options):
    """How to reach SQS, and how to name and poll its queues."""

    visibility_timeout: int = option(60, _between(1, limits.MAX_VISIBILITY))
    keep_failed: float = option(limits.MAX_RETENTION, _between(0, limits.MAX_RETENTION))
    max_message_bytes: int = option(limits.MAX_BODY_BYTES, _between(1, limits.MAX_BODY_BYTES))
    # A stopping worker waits for its last poll, and Docker allows it 10 seconds.
    wait_time_seconds: int = option(5, _between(0, limits.MAX_WAIT))
    region: str | None = option(None, text)
    is_secure: bool = option(True, flag)
    queue_name_prefix: str = option("", _prefix)
    predefined_queues: Mapping[str, str] = option({}, _queue_urls, in_url=False)
