"""The error of an operation that cannot be done as it was asked."""

from kombu_hermes.errors import HermesError


class OperationError(HermesError):
    """The text is a whole sentence for the operator, and may quote untrusted names."""
