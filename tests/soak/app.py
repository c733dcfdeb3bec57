"""What the soak's Python workers run. It writes each claim, run and settling to the journal."""

import fcntl
import functools
import json
import os
import re
import time

from celery import Celery, signals

from celery_hermes import Concurrency, Hermes, LimitedTask, Rate
from tests.soak.journal import write
from tests.soak.ticks import TICK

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


def limited(task, seconds, key):
    """The kernel's lock is the witness: it is free again the moment that its process dies."""
    with open(f"{os.environ['SOAK_JOURNAL']}-key-{key}", "a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            write("overlap", task.request.id, lock.read().split()[-1:])
        else:
            print(task.request.id, file=lock, flush=True)
        work(task.request.id, 0, seconds)


@signals.after_task_publish.connect(sender="tick")
def tick_sent(headers, **_):
    write("tick", headers["id"], time.time())


@app.task(name="tick", bind=True, ignore_result=True)
def tick(task):
    write("ticked", task.request.id)


def handle(message):
    work(message.id, message.retries, message.payload["seconds"])
    if message.type == "flaky" and not message.retries:
        raise RuntimeError("Thrown on purpose")


@signals.worker_ready.connect
def ready(**_):
    write("ready", WORKER)


def journal_claims(store_class, lines_class):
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
    lines_class.block = functools.partialmethod(settle, how=lines_class.block)


if app.conf.broker_url.startswith("hermes"):
    hermes = Hermes(app)
    for type_ in ("job", "slow", "flaky"):
        hermes.handler(type_, max_retries=1, retry_delay=0.1, ignore_result=True)(handle)
    limits = [Concurrency(1, key="{key}"), Rate("200/s")]
    app.task(name="limited", bind=True, base=LimitedTask, limits=limits)(limited)
    app.conf.update(beat_scheduler="hermes", beat_schedule={"tick": {"task": "tick", "schedule": TICK}})
    journal_claims(type(hermes.broker.store), type(hermes.broker.store.lines))
