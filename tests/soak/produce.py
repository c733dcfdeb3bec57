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
    from celery import Celery, chain, chord

    app = Celery()
    app.conf.update(CONF)

    def send(id, type, payload, **_):
        def task(suffix=""):
            return app.signature("plain", kwargs=payload, immutable=True).set(task_id=id + suffix)

        if type == "chain":
            chain(task(), task("-next"), app=app).delay()
        elif type == "chord":  # One part, so that a refused publish never leaves half of a header.
            chord([task()], task("-next"), app=app).delay()
        else:
            name = {"flaky": "plain_flaky", "limited": "limited"}.get(type, "plain")
            app.send_task(name, kwargs=payload, task_id=id)

    return send


if __name__ == "__main__":
    send = {"emitter": by_emitter, "celery": by_celery}[sys.argv[1]]()
    for message in map(json.loads, sys.stdin):
        send(**message)
        os.write(1, json.dumps({"id": message["id"]}).encode() + b"\n")
