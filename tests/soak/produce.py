"""A Python producer. Like the PHP stand-in, it reads JSON lines, reports each id, and ends on an error."""

import json
import os
import sys

CONF = json.loads(os.environ["SOAK_CONF"])


def by_emitter():
    from kombu_hermes import Emitter, Message

    emitter = Emitter(CONF["broker_url"], **CONF["broker_transport_options"])
    return lambda priority, **fields: emitter.send(Message(**fields), priority)


def by_celery():
    from celery import Celery

    app = Celery()
    app.conf.update(CONF)
    return lambda id, payload, **_: app.send_task("plain", kwargs=payload, task_id=id)


if __name__ == "__main__":
    send = {"emitter": by_emitter, "celery": by_celery}[sys.argv[1]]()
    for message in map(json.loads, sys.stdin):
        send(**message)
        os.write(1, json.dumps({"id": message["id"]}).encode() + b"\n")
