"""What the soak's Python workers run. It writes each claim, run and settling to the journal."""

import functools
import json
import os
import re
import time

from celery import Celery, signals

from celery_hermes import Hermes
from tests.soak.journal import write

WORKER = os.getpid()  # Pool children inherit it.

app = Celery("soak")
app.conf.update(json.loads(os.environ["SOAK_CONF"]))
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, worker_lost_wait=1)


def work(id, retries, seconds):
    write("start", WORKER, os.getpid(), id, retries, time.monotonic())
    time.sleep(seconds)
    write("end", os.getpid(), id, retries)


@app.task(name="plain", bind=True)
def plain(task, seconds):
    work(task.request.id, 0, seconds)


@app.task(name="plain_flaky", bind=True)
def plain_flaky(task, seconds):
    work(task.request.id, task.request.retries, seconds)
    if not task.request.retries:
        raise task.retry(countdown=0.1)


def handle(message):
    work(message.id, message.retries, message.payload["seconds"])
    if message.type == "flaky" and not message.retries:
        raise RuntimeError("Thrown on purpose")


@signals.worker_ready.connect
def ready(**_):
    write("ready", WORKER)


def journal_claims(store_class):
    """A hold is timed from before the claim until after the settling, so it covers the real one."""
    claim_some = store_class.claim

    def claim(*args, **kwargs):
        began = time.monotonic()
        claims = claim_some(*args, **kwargs)
        for each in claims:
            if found := re.search(rb'"id": ?"(m\d+(?:-next)?)"', each.body):
                write("hold", WORKER, id(each), found[1].decode(), began)
        return claims

    def settle(store, claim, *args, how, **kwargs):
        how(store, claim, *args, **kwargs)
        write("settle", WORKER, id(claim), time.monotonic())

    store_class.claim = claim
    for verb in ("ack", "release", "fail", "replace"):
        setattr(store_class, verb, functools.partialmethod(settle, how=getattr(store_class, verb)))


if app.conf.broker_url.startswith("hermes"):
    hermes = Hermes(app)
    for type_ in ("job", "slow", "flaky"):
        hermes.handler(type_, max_retries=1, retry_delay=0.1, ignore_result=True)(handle)
    journal_claims(type(hermes.broker.store))
