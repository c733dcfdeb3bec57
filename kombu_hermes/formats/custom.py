"""A user's serializer in place of the Hermes JSON envelope."""

from typing import Protocol, runtime_checkable

from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.base import Envelope, Extension, Format
from kombu_hermes.message import Message


@runtime_checkable
class Serializer(Protocol):
    """What the ``serializer`` option names: the two methods of PHP's SerializerInterface."""

    def serialize(self, message: Message) -> bytes | str: ...

    def unserialize(self, body: bytes) -> Message: ...


class CustomFormat(Format):
    """Stores the message alone: a serializer has no place for the ``"kombu"`` key."""

    def __init__(self, serializer: Serializer) -> None:
        self._serializer = serializer

    def decode(self, body: bytes, queue: str) -> Envelope:
        try:
            message = self._serializer.unserialize(body)
        except Exception as error:
            # Only the error's class: its text may quote the body.
            raise SerializeError(f"The serializer could not read the body: {type(error).__name__}") from error
        if not isinstance(message, Message):
            raise SerializeError(f"The serializer returned {type(message).__name__}, not a Message")
        return Envelope(message)

    def encode(self, message: Message, queue: str, extension: Extension | None = None) -> bytes:
        if extension and ("embed" in extension or "body" in extension or extension.get("shape") == "both"):
            raise SerializeError(
                "A custom serializer stores only a message's own fields. Send canvas, bodies that are not "
                "JSON, and calls with both args and kwargs to a private queue"
            )
        try:
            body = self._serializer.serialize(message)
        except Exception as error:
            raise SerializeError(
                f"The serializer could not write the message: {type(error).__name__}"
            ) from error
        return body.encode() if isinstance(body, str) else body

    def revise(self, body: bytes, message: Message, queue: str, extension: Extension) -> bytes:
        return self.encode(message, queue)
