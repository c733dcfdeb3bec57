"""Hermes handlers on Amazon SQS.

To try it without an AWS account, start moto, which stands in for SQS:

    pip install ".[sqs]" "moto[server]"  # In a clone.
    moto_server -H 127.0.0.1 -p 5000 &
    export AWS_ENDPOINT_URL=http://127.0.0.1:5000 AWS_DEFAULT_REGION=us-east-1
    export AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing

Then, in this directory:

    python app.py
    celery -A app worker
"""

import os

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

app = Celery("app", broker=os.environ.get("BROKER_URL", "hermes-sqs://"))
app.conf.broker_transport_options = {"priorities": {110: "exports_high", 100: "exports"}}
hermes = Hermes(app)


@hermes.handler("report.export", max_retries=3)
def export(message: Message) -> None:
    print(f"Exported report {message.payload['report']}")
    hermes.emit("report.ready", message.payload, priority=110)
    hermes.emit("report.expired", message.payload, countdown=24 * 3600)  # Far past SQS's 15 minutes.


@hermes.handler("report.ready")
def announce(message: Message) -> None:
    print(f"Report {message.payload['report']} is ready")


@hermes.handler("report.expired")
def expire(message: Message) -> None:
    print(f"Report {message.payload['report']} has expired")


if __name__ == "__main__":
    hermes.emit("report.export", {"report": 7})
