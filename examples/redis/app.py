"""Python handlers on the Redis queues of a PHP application.

With the [redis] extra installed and Redis on localhost, in this directory:

    php emit.php
    celery -A app worker
    celery -A app hermes status
"""

import os

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

app = Celery("app", broker=f"hermes-redis://127.0.0.1:{os.environ.get('REDIS_PORT', 6379)}/0")
app.conf.broker_transport_options = {"priorities": {110: "exports_high", 100: "exports"}}
hermes = Hermes(app, forward_to="exports_php", shutdown=True)  # Types with no handler here go on to PHP.


@hermes.handler("report.export", max_retries=3)
def export(message: Message) -> None:
    print(f"Exported report {message.payload['report']}")
    hermes.emit("report.ready", message.payload, priority=110, countdown=0.5)


@hermes.handler("report.ready")
def announce(message: Message) -> None:
    print(f"Report {message.payload['report']} is ready")
