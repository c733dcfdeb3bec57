"""A small shop's Celery app, for the dashboard's demo. run.py starts it in a temporary directory."""

import random
import time

from celery import Celery
from celery.schedules import crontab

from celery_hermes import Concurrency, Hermes, LimitedTask
from kombu_hermes import Message

app = Celery("app", broker="hermes://./queues", backend="hermes://./queues")
app.conf.broker_transport_options = {"priorities": {110: "orders_high", 100: "orders"}}
app.conf.task_acks_late = True
app.conf.beat_scheduler = "hermes"
app.conf.beat_schedule = {
    "refresh the stock": {"task": "app.refresh_stock", "schedule": 20},
    "nightly export": {"task": "app.export_report", "schedule": crontab(0, 4), "args": ("all", "csv")},
}
hermes = Hermes(app, forward_to="orders_php")


@hermes.handler("order.confirm")
def confirm_order(message: Message) -> None:
    time.sleep(random.uniform(0.02, 0.2))


@hermes.handler("payment.capture", max_retries=1, retry_delay=lambda *_: 2)
def capture_payment(message: Message) -> None:
    time.sleep(random.uniform(0.1, 0.4))
    if random.random() < message.payload["risk"]:  # So a replay may well succeed.
        raise TimeoutError("The payment gateway did not answer within 30 s")


@hermes.handler("shipping.label", shadow=True)
def try_label(message: Message) -> None:
    """PHP still gets the message. What this sends is only recorded."""
    hermes.emit("label.ready", {"order": message.payload["order"], "to": message.payload["country"]})


@app.task
def refresh_stock() -> None:
    time.sleep(1)


@app.task(base=LimitedTask, limits=[Concurrency(1, key="{customer}")])
def sync_ledger(customer: str) -> None:
    time.sleep(random.uniform(4, 8))


@app.task
def export_report(customer: str, format: str) -> str:
    if format not in ("csv", "pdf"):
        raise ValueError(f"Unknown format {format!r}")
    time.sleep(random.uniform(2, 6))
    return f"/exports/{customer}.{format}"


@app.task
def send_email(to: str, template: str, token: str) -> None:
    time.sleep(random.uniform(0.05, 0.3))
