"""kombu transports for the queues of Hermes, Laravel and RabbitRun. Importing this registers their URLs."""

from kombu_hermes.emitter import BufferedEmitter, Emitter
from kombu_hermes.errors import (
    ConfigurationError,
    HermesError,
    NotSupported,
    SerializeError,
    StoreError,
    StoreUnavailable,
    UnknownOptionWarning,
    UnknownPriority,
)
from kombu_hermes.formats.custom import Serializer
from kombu_hermes.message import Message

__all__ = [
    "BufferedEmitter",
    "ConfigurationError",
    "Emitter",
    "HermesError",
    "Message",
    "NotSupported",
    "SerializeError",
    "Serializer",
    "StoreError",
    "StoreUnavailable",
    "UnknownOptionWarning",
    "UnknownPriority",
]
