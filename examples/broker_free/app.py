"""Celery with no server. In this directory, run ``celery -A app worker``, and then ``python client.py``."""

from celery import Celery

app = Celery("app", broker="hermes://./queues", backend="hermes://./queues")


@app.task
def add(a, b):
    return a + b


@app.task
def total(numbers):
    return sum(numbers)
