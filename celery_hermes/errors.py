"""This layer's errors, and any error as text."""

import traceback

from celery.exceptions import TimeLimitExceeded

from kombu_hermes.errors import HermesError
from kombu_hermes.stores.values import Failure


class HandlerFailed(HermesError):
    """A handler returned False, or one of a type's several handlers failed for good."""


class PayloadError(HermesError):
    """A payload does not fit its handler's model. The text names fields, and never their values."""


class TaskAbandoned(HermesError):
    """The worker gave up on a task that did not raise. Its message is in failed."""


def describe(error: BaseException) -> str:
    if isinstance(error, TimeLimitExceeded) and error.args:
        return f"TimeLimitExceeded: It ran past its time limit of {error.args[0]} s"
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # The error's own __str__ is broken.
        return type(error).__name__


def failure_of(error: BaseException) -> Failure:
    return Failure(describe(error), "".join(traceback.format_exception(error)))
