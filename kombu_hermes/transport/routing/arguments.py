"""AMQP's optional arguments. One that a transport cannot honour gives a warning."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from kombu_hermes.errors import UnknownOptionWarning


def warn_of_unused(owner: str, arguments: Mapping[str, Any] | None, used: Collection[str] = ()) -> None:
    """``owner`` is what has the arguments, such as "The queue 'celery'"."""
    for name, value in (arguments or {}).items():
        if name not in used and (name, value) != ("x-queue-type", "classic"):
            text = f"{owner} has the argument {name}, which has no effect on this transport"
            warnings.warn(text, UnknownOptionWarning, stacklevel=2)
