"""A trace goes on from ``hermes.emit`` to the handler, with the real SDKs and no collector."""

import pytest

from tests.store_fixtures import each_backend

OPENTELEMETRY = """
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider

trace.set_tracer_provider(TracerProvider())
CeleryInstrumentor().instrument()

def new_trace():
    return trace.get_tracer("test").start_as_current_span("request")

def trace_id():
    return hex(trace.get_current_span().get_span_context().trace_id)
"""
SENTRY = """
import sentry_sdk
from sentry_sdk.integrations.celery import CeleryIntegration

class Nowhere(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        pass

sentry_sdk.init(
    "http://key@127.0.0.1/1",
    transport=Nowhere,
    traces_sample_rate=1,
    integrations=[CeleryIntegration()],
    auto_enabling_integrations=False,
)

def new_trace():
    return sentry_sdk.start_span(name="request")

def trace_id():
    return sentry_sdk.get_traceparent().split("-")[0]
"""
HANDLERS = """
@hermes.handler("first", max_retries=1, retry_delay=0)
def first(message):
    note(trace_id())
    if not message.retries:
        raise OSError
    hermes.emit("second")

@app.task(name="second")
def second():
    note(trace_id())
"""


@each_backend(only=["disk"])
@pytest.mark.parametrize("sdk", [OPENTELEMETRY, SENTRY], ids=["opentelemetry", "sentry"])
def test_the_trace_reaches_the_handler_its_retry_and_what_it_emits(project, write_app, sdk):
    write_app(sdk + HANDLERS)
    project.worker()

    project.python("-c", "from app import *\nwith new_trace(): note(trace_id()); hermes.emit('first')")

    notes = project.wait_for_notes(4)
    assert notes == [notes[0]] * 4 and int(notes[0], 16)
