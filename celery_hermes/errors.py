"""How a handler's task ends when it has no single exception of its own."""

from kombu_hermes.errors import HermesError


class HandlerFailed(HermesError):
    """A handler returned False, or one of a type's several handlers failed for good."""


class FailureStored(HandlerFailed):
    """The pool process has put a copy in failed, so the worker acks the original."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
