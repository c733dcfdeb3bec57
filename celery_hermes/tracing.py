"""The headers that carry a trace from an emit to its handler."""

import sys

from kombu_hermes.formats.base import EXTENSION_VERSION, Extension


def trace_extension() -> Extension | None:
    """None unless the app traces. Sentry and OpenTelemetry add these to Celery's own sends themselves."""
    headers: dict[str, str] = {}
    if propagate := sys.modules.get("opentelemetry.propagate"):
        propagate.inject(headers)
    sentry = sys.modules.get("sentry_sdk")
    if sentry and hasattr(sentry, "get_client") and sentry.get_client().get_integration("celery"):
        for name, value in sentry.get_current_scope().iter_trace_propagation_headers():
            headers[name] = f"{headers[name]},{value}" if name == "baggage" and name in headers else value
    return {"v": EXTENSION_VERSION, "trace": headers} if headers else None
