"""Hermes handlers on RabbitMQ. With a server on this machine, in this directory:

python app.py
celery -A app worker
"""

import os

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

# Add ?durable=false if the PHP side runs Hermes 5 or older.
app = Celery("app", broker=os.environ.get("BROKER_URL", "hermes-amqp://guest:guest@localhost/"))
app.conf.broker_transport_options = {"priorities": {110: "exports_high", 100: "exports"}}
hermes = Hermes(app, forward_to="exports_php")  # Point the PHP workers at this queue.


@hermes.handler("report.export", max_retries=3)
def export(message: Message) -> None:
    print(f"Exported report {message.payload['report']}")
    hermes.emit("report.ready", message.payload, priority=110, countdown=1)  # It waits in RabbitMQ.


@hermes.handler("report.ready")
def announce(message: Message) -> None:
    print(f"Report {message.payload['report']} is ready")


if __name__ == "__main__":
    hermes.emit("report.export", {"report": 7})
