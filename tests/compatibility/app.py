"""An app that every release can run. The environment names its broker, its backend and its ledger."""

import os
import time
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue

from celery_hermes import Hermes

app = Celery("app")
app.conf.update(
    accept_content=["json", "pickle"],
    broker_transport_options={"priorities": {110: "shop_high", 100: "shop"}},
    result_expires=None,
    task_acks_late=True,
    task_queues=[Queue("celery"), Queue("audit", Exchange("events", "topic"), "order.#")],
    worker_prefetch_multiplier=1,
)
hermes = Hermes(app, ledger=os.environ.get("LEDGER"))


def ran(text):
    with open("ran.txt", "a") as file:
        print(text, file=file)


@app.task(name="say")
def say(*words):
    ran(" ".join(map(str, words)))
    return words[-1]


@app.task(name="hang")
def hang():
    Path("hanging").touch()
    while not Path("mended").exists():
        time.sleep(0.05)
    ran("held by a killed worker")


@hermes.handler("export")
def export(message):
    ran(f"export {message.payload['report']}")


@hermes.handler("export", max_retries=1, retry_delay=100 * 365 * 86400)
def upload(message):
    """It is the second handler of its type, so its retry must name it."""
    if not Path("mended").exists():
        if message.payload["report"] == "failed":
            return False
        raise ConnectionError
    ran(f"upload {message.payload['report']}")
    return True
