"""The app of the matrix. It has a task for each ending, and can refuse one write of each case.

A case's id is ``case-<ending>-<n>-``. The nth write that holds this id is refused, and so is the one after.
"""

import functools
import json
import os
import re
import signal
import time
from pathlib import Path

from celery import Celery
from celery.exceptions import Ignore, Reject
from celery.worker.request import Request

from celery_hermes import Hermes
from celery_hermes.backend import HermesBackend
from kombu_hermes import StoreUnavailable

HOME = Path(os.environ["MATRIX_HOME"])
app = Celery("matrix")
app.conf.update(json.loads(os.environ["MATRIX_CONF"]))
hermes = Hermes(app, forward_to="php")


def count(name):
    """How often any process has called this with the name."""
    with (HOME / name).open("ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def size(name):
    return (HOME / name).stat().st_size if (HOME / name).exists() else 0


def note_accepted(request, *args, on_accepted=Request.on_accepted):
    on_accepted(request, *args)
    count(f"{request.id}.accepted")


Request.on_accepted = note_accepted


def refusing(write, text_of):
    @functools.wraps(write)
    def call(self, *args, **kwargs):
        case = re.search(r"case-\w+-(\d+)-", str(text_of(*args)))
        if case and count(f"{case[0]}.writes") - int(case[1]) in (0, 1) and int(case[1]):
            count(f"{case[0]}.refused")
            raise StoreUnavailable("Refused by the test")
        return write(self, *args, **kwargs)

    return call


store = type(hermes.broker.store)
for verb in ("ack", "release", "fail", "forward", "replace"):
    setattr(store, verb, refusing(getattr(store, verb), lambda claim, *_: claim.body))
for verb in ("put", "put_failed"):
    setattr(store, verb, refusing(getattr(store, verb), lambda queue, item, *_: item.body))
HermesBackend.set_in_state = refusing(HermesBackend.set_in_state, lambda key, *_: key)


@app.task(name="after")
def after(name):
    count(name)


@app.task(name="wait")
def wait():
    count("waiting")
    while not (HOME / "go").exists():
        time.sleep(0.01)


def act(ending, id):
    is_first = count(f"{id}.runs") == 1
    if ending == "failure":
        raise KeyError("on purpose")
    if ending == "reject" or (ending == "requeue" and is_first):
        raise Reject("on purpose", requeue=ending == "requeue")
    if ending == "ignore":
        raise Ignore
    if ending == "given_up" or (ending == "killed" and is_first):
        # billiard quietly sends a task again if its process dies before the pool has heard of its start.
        while size(f"{id}.accepted") < size(f"{id}.runs"):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    if ending.endswith("_limit"):
        time.sleep(60)
    return is_first


@app.task(name="plain", bind=True)
def plain(task, ending):
    if act(ending, task.request.id) and ending == "retry":
        raise task.retry(countdown=0)


@hermes.handler(
    "handled", max_retries=1, retry_delay=0, can_retry=lambda message, _: message.payload == ["retry"]
)
def handled(message):
    if act(message.payload[0], message.id) and message.payload == ["retry"]:
        raise KeyError("on purpose")
