"""Every error this project raises, under one root."""

import hashlib
import importlib
from types import ModuleType


class HermesError(Exception):
    """The root of this project's errors."""


class SerializeError(HermesError):
    """A message cannot be written, or a stored body cannot be read."""


class UnknownPriority(HermesError):
    """A priority is missing from the ``priorities`` table."""


class NotSupported(HermesError):
    """This transport cannot do what was asked."""


class ConfigurationError(HermesError):
    """A URL, an option or an argument is wrong, or an extra is not installed."""


class UsageError(ConfigurationError):
    """An operator asked for something that makes no sense as it stands."""


class StoreError(HermesError):
    """The store refused an operation, and will until somebody repairs it."""


class StoreUnavailable(StoreError):
    """The store is out of reach for now. Trying again is the remedy."""


class StoreFull(StoreError):
    """The disk has no space or no inodes left."""


class UnknownOptionWarning(UserWarning):
    """A transport option means nothing to this transport."""


def is_temporary(error: BaseException) -> bool:
    """Whether the store is only out of reach or out of room, so that waiting is the remedy."""
    return isinstance(error, (StoreUnavailable, StoreFull))


def fingerprint(body: bytes) -> str:
    """Identify a body without showing it: real payloads hold passwords."""
    return f"{len(body)} bytes, sha256 {hashlib.sha256(body).hexdigest()[:12]}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigurationError(
            f"{module} is not installed. Run: pip install 'kombu-hermes[{extra}]'"
        ) from error
