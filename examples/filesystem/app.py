"""Report exports in Python, from the Hermes directory of a PHP application.

With the project installed, in this directory:

    php emit.php
    celery -A app worker -c 1
    celery -A app hermes status
"""

import os
from pathlib import Path

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

DIRECTORY = Path(os.environ.get("HERMES_DIR", Path(__file__).with_name("queues"))).absolute()

app = Celery("app", broker=f"hermes://{DIRECTORY}")
app.conf.broker_transport_options = {"priorities": {110: "exports_high", 100: "exports"}}
hermes = Hermes(app, forward_to="exports_php")  # Types with no handler here go on to PHP.


@hermes.handler("report.export", max_retries=3)
def export(message: Message) -> None:
    print(f"Exported report {message.payload['report']}")
    hermes.emit("report.ready", message.payload)
