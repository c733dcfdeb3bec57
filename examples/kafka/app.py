"""Hermes handlers on Kafka, in the consumer group of PHP's workers.

Create the topics, once:

    for topic in orders orders-failed orders-hermes-delays; do
        kafka-topics.sh --bootstrap-server localhost:9092 --create --topic $topic --partitions 6
    done

To try it with no Kafka, run mock_cluster.py, and export the BROKER_URL that it prints.
Then, in this directory:

    python app.py
    celery -A app worker -Q orders
    celery -A app hermes status
"""

import os

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

app = Celery(
    "app", broker=os.environ.get("BROKER_URL", "hermes-kafka://localhost:9092?group_id=order-workers")
)
app.conf.broker_transport_options = {"priorities": {100: "orders"}}
hermes = Hermes(app)


@hermes.handler("order.placed", max_retries=3)
def accept(message: Message) -> None:
    print(f"Accepted order {message.payload['order']}")
    hermes.emit("order.review", message.payload, countdown=7 * 24 * 3600)
    hermes.emit("order.confirm", message.payload, countdown=2)  # The week's delay does not hold this back.


@hermes.handler("order.confirm")
def confirm(message: Message) -> None:
    print(f"Confirmed order {message.payload['order']}")


@hermes.handler("order.review")
def ask_for_review(message: Message) -> None:
    print(f"Asked for a review of order {message.payload['order']}")


if __name__ == "__main__":
    hermes.emit("order.placed", {"order": 7})
