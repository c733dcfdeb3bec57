"""A task's result, read without running anything that the result backend holds."""

from typing import Any

from celery.backends.base import DisabledBackend, KeyValueStoreBackend

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.errors import OperationError


def read_result(deployment: Deployment, id: str) -> dict[str, Any] | None:
    """The stored ``status`` and ``result``, or None. Raises OperationError if they cannot be shown.

    ``AsyncResult`` would unpickle, and would build an exception of whatever class the result names.
    """
    try:
        backend = deployment.app.backend
        if isinstance(backend, DisabledBackend):
            return None
        if not isinstance(backend, KeyValueStoreBackend) or backend.content_type != "application/json":
            raise OperationError(
                "Results are shown only if they are JSON, in a backend such as hermes:// or Redis."
            )
        stored = backend.get(backend.get_key_for_task(id))
        fields = backend.decode(stored) if stored else None
        return fields and {"status": str(fields["status"])[:100], "result": fields.get("result")}
    except OperationError:
        raise
    except Exception as error:  # Each backend has errors of its own, whose text may quote the result.
        raise OperationError(f"The result cannot be read: {type(error).__name__}.") from error
