"""The demo's Celery app. run.py starts it in a temporary directory."""

import time

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

app = Celery("app", broker="hermes://./hermes")
app.conf.broker_transport_options = {"priorities": {110: "exports_high", 100: "exports"}}
app.conf.worker_redirect_stdouts = False
hermes = Hermes(app, max_items=4)  # The worker ends by itself after the demo's four messages.


@hermes.handler("report.export")
def export(message: Message) -> None:
    report = message.payload["report"]
    print(f"  exported {report!r}", flush=True)
    if message.payload.get("remind"):
        hermes.emit("report.remind", {"report": report}, countdown=2)
        print("  sent a reminder, which waits on disk for 2 s", flush=True)


@hermes.handler("report.remind")
def remind(message: Message) -> None:
    print(
        f"  reminded of {message.payload['report']!r}, {time.time() - message.created:.1f} s later",
        flush=True,
    )
