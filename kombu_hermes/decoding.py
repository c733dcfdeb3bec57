"""``decode``, for tests and for a look at a captured body."""

from typing import Literal

from kombu_hermes.errors import ConfigurationError, SerializeError
from kombu_hermes.formats.base import Format
from kombu_hermes.formats.hermes import HermesFormat
from kombu_hermes.formats.laravel import LaravelFormat
from kombu_hermes.formats.rabbitrun import RabbitRunFormat, queue_named_in
from kombu_hermes.message import Message


def decode(body: bytes | str, format: Literal["hermes", "laravel", "rabbitrun"] = "hermes") -> Message:
    """The Message that a handler would get for this body. Raises SerializeError."""
    formats: dict[str, Format] = {
        "hermes": HermesFormat(for_php=True),
        "laravel": LaravelFormat(),
        "rabbitrun": RabbitRunFormat(),
    }
    if format not in formats:
        raise ConfigurationError(f"The format must be one of {', '.join(formats)}: {format!r}")
    data = body.encode() if isinstance(body, str) else body
    envelope = formats[format].decode(data, queue_named_in(data) if format == "rabbitrun" else "")
    if envelope.unsupported:  # No handler would get it, and its payload could not be read.
        raise SerializeError(envelope.unsupported)
    return envelope.message
