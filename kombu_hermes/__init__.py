"""kombu transports for the queues of Hermes, Laravel and RabbitRun. Importing this registers their URLs.

Every Celery program imports this package through an entry point, so its names are loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

import kombu_hermes.schemes  # noqa: F401

if TYPE_CHECKING:
    from kombu_hermes.decoding import decode as decode
    from kombu_hermes.emitter import BufferedEmitter as BufferedEmitter
    from kombu_hermes.emitter import Emitter as Emitter
    from kombu_hermes.errors import ConfigurationError as ConfigurationError
    from kombu_hermes.errors import HermesError as HermesError
    from kombu_hermes.errors import NotSupported as NotSupported
    from kombu_hermes.errors import SerializeError as SerializeError
    from kombu_hermes.errors import StoreError as StoreError
    from kombu_hermes.errors import StoreUnavailable as StoreUnavailable
    from kombu_hermes.errors import UnknownOptionWarning as UnknownOptionWarning
    from kombu_hermes.errors import UnknownPriority as UnknownPriority
    from kombu_hermes.formats.custom import Serializer as Serializer
    from kombu_hermes.message import Message as Message

_MODULES = {
    "BufferedEmitter": "emitter",
    "ConfigurationError": "errors",
    "Emitter": "emitter",
    "HermesError": "errors",
    "Message": "message",
    "NotSupported": "errors",
    "SerializeError": "errors",
    "Serializer": "formats.custom",
    "StoreError": "errors",
    "StoreUnavailable": "errors",
    "UnknownOptionWarning": "errors",
    "UnknownPriority": "errors",
    "decode": "decoding",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # A type checker would accept any name from a module that has __getattr__.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
