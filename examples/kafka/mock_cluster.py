"""Runs librdkafka's mock cluster on loopback: a stand-in for Kafka that keeps its records in memory."""

import signal

from confluent_kafka import Producer

owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
[broker] = owner.list_topics(timeout=10).brokers.values()
url = f"hermes-kafka://{broker.host}:{broker.port}?group_id=order-workers&visibility_timeout=6"
print(f"export BROKER_URL='{url}'", flush=True)
signal.pause()
