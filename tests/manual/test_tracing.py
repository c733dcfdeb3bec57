"""The page on Sentry and OpenTelemetry, with the real SDKs. What they would send goes to the notes."""

import pytest

from tests.manual.pages import snippet

pytestmark = pytest.mark.long

WORK = """
from celery_hermes import Hermes
hermes = Hermes(app)

@app.task(name="fail", autoretry_for=[KeyError], max_retries=1, default_retry_delay=0)
def fail():
    raise KeyError("in a task")

@hermes.handler("export", max_retries=1, retry_delay=0)
def export(message):
    raise ValueError(f"attempt {message.retries + 1}")
"""
SENTRY = """
import sentry_sdk

class Notes(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if (event := envelope.get_event()) and "exception" in event:
            note([event["exception"]["values"][-1]["value"], event["contexts"]["trace"]["trace_id"]])
"""
OPENTELEMETRY = """
from opentelemetry.sdk.trace.export import SpanExporter

class Notes(SpanExporter):
    def export(self, spans):
        for span in spans:
            note([span.name, span.context.trace_id])
"""


def test_sentry_hears_of_each_last_failure_in_the_senders_trace(project, disk_url, monkeypatch):
    monkeypatch.setenv("SENTRY_DSN", "http://key@127.0.0.1/1")
    setup = snippet("docs/tracing.rst", "tracing-sentry", {"init(": "init(transport=Notes, "})
    project.write_app(SENTRY + setup + WORK, disk_url)
    worker = project.worker(pool="prefork")

    send = "fail.apply_async(countdown=0.1); hermes.emit('export'); print(sentry_sdk.get_traceparent())"
    sent = project.python("-c", f"from app import *\nwith sentry_sdk.start_span(name='request'): {send}")

    trace = sent.stdout.split("-")[0]
    project.wait_for_notes(2)
    assert worker.stop() == 0
    assert sorted(project.notes()) == [["'in a task'", trace], ["attempt 2", trace]]


def test_opentelemetry_follows_a_task_through_a_retry_and_a_replay(
    project, disk_url, monkeypatch, open_broker
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    setup = snippet("docs/tracing.rst", "tracing-opentelemetry", {"ConsoleSpanExporter()": "Notes()"})
    project.write_app(OPENTELEMETRY + setup + WORK, disk_url)
    store = open_broker(disk_url).store
    worker = project.worker(pool="prefork")

    send = (
        "with trace.get_tracer('test').start_as_current_span('request'): fail.delay(); hermes.emit('export')"
    )
    project.python("-c", f"from app import *\nstart_tracing()\n{send}")
    worker.wait_for(lambda: store.counts("celery").failed and store.counts("hermes").failed)
    project.celery("-A", "app", "hermes", "replay", "--type", "fail", "--yes")

    names, traces = zip(*project.wait_for_notes(8), strict=True)
    assert sorted(names) == [*["apply_async/fail"] * 2, "request", *["run/export"] * 2, *["run/fail"] * 3]
    assert len(set(traces)) == 1
