"""A worker for a RabbitRun queue, and a subscriber. With RabbitMQ on this machine, in this directory:

celery -A app worker
python app.py
"""

import os

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

# Add ?queue_type=quorum if an older RabbitRun made the queue.
app = Celery("app", broker=os.environ.get("BROKER_URL", "rabbitrun-amqp://guest:guest@localhost/"))
app.conf.broker_transport_options = {"priorities": {100: "emails", 90: "sent"}, "pubsub": ["sent"]}
hermes = Hermes(app)


@hermes.handler("emails", max_retries=3)  # The type is the queue's name.
def send_email(message: Message) -> None:
    print(f"Sending to {message.payload['to']}")
    hermes.emit("sent", {"to": message.payload["to"]})


@hermes.handler("sent")  # Every running worker gets each of these, as does every PHP subscriber.
def announce(message: Message) -> None:
    print(f"Sent to {message.payload['to']}")


if __name__ == "__main__":
    hermes.emit("emails", {"to": "ada@example.com"})  # In PHP: $queue->publish("emails", ["to" => ...])
