"""SQS's limits, from AWS's API reference, checked before a request is made."""

import re

from kombu_hermes.errors import ConfigurationError, SerializeError

MAX_BATCH = 10
MAX_BATCH_BYTES = 1024 * 1024
MAX_BODY_BYTES = 1024 * 1024  # Message attributes count too.
MAX_DELAY = 900
MAX_NAME_LENGTH = 80
MAX_RETENTION = 14 * 24 * 3600
MAX_VISIBILITY = 12 * 3600  # From the receive, however often it is extended.
MAX_WAIT = 20

NAME = re.compile(r"[A-Za-z0-9_-]+")
_FORBIDDEN_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_name(name: str, longest: int = MAX_NAME_LENGTH) -> None:
    if name.endswith(".fifo"):
        raise ConfigurationError(f"{name!r:.100} is a FIFO queue. Only standard SQS queues are supported")
    if len(name) > longest or not NAME.fullmatch(name):
        raise ConfigurationError(
            f"{name!r:.100} cannot name a queue on SQS: "
            f"use 1 to {longest} ASCII letters, digits, hyphens and underscores"
        )


def body_text(body: bytes) -> str:
    """The body as SQS takes it, or SerializeError."""
    if not 0 < len(body) <= MAX_BODY_BYTES:
        raise SerializeError(f"The body has {len(body)} bytes; SQS takes 1 to {MAX_BODY_BYTES}")
    try:
        text = body.decode()
    except UnicodeDecodeError as error:
        raise SerializeError(
            f"SQS takes only text, and the body is not UTF-8 from byte {error.start}"
        ) from None
    if forbidden := _FORBIDDEN_CHARACTER.search(text):
        raise SerializeError(f"The body holds the character U+{ord(forbidden[0]):04X}, which SQS forbids")
    return text
