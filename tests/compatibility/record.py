"""Leaves work in every state with the installed release, and prints what is stored, as JSON.

Usage: ``python record.py SCHEME [REDIS_PORT]``, for ``hermes``, ``hermes-redis`` or ``laravel-redis``.
The Redis server must be empty. Keep the output as ``<scheme>.json`` in the release's directory.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path

APP = Path(__file__).with_name("app.py")
FAR = datetime(2100, 1, 1, tzinfo=timezone.utc)
CELERY = (sys.executable, "-m", "celery", "-A", "app")


def environment(scheme, port=None):
    """Paths are relative, so that the stored data names no machine."""
    if scheme == "hermes":
        broker = backend = "hermes://./queues"
    else:
        broker, backend = f"{scheme}://127.0.0.1:{port}/0", f"redis://127.0.0.1:{port}/0"
    if scheme == "laravel-redis":
        broker += "?private_queues=celery,audit,later"
    return {"CELERY_BROKER_URL": broker, "CELERY_RESULT_BACKEND": backend, "LEDGER": "sqlite:///jobs.db"}


def leave_work():
    from app import app, hang, hermes, say
    from celery import chord

    say.apply_async(["done"], task_id="done")
    hermes.emit("export", {"report": "failed"})
    hermes.emit("export", {"report": "retried"})
    chord([say.s("first part"), say.s("second part").set(queue="later")], say.s("chord"))()
    (say.s("first link") | say.s("second link").set(queue="later")).delay()
    say.apply_async(["delayed"], eta=FAR, task_id="delayed")
    say.apply_async(["revoked"], eta=FAR, task_id="revoked")
    app.control.revoke("revoked")
    hang.apply_async(countdown=5)
    with subprocess.Popen([*CELERY, "worker", "-P", "solo", "-n", "old@test"], stdout=sys.stderr) as worker:
        while not Path("hanging").exists() and worker.poll() is None:
            time.sleep(0.05)
        worker.kill()

    say.apply_async(["low"], priority=1)
    say.apply_async(["high"], priority=8)
    say.apply_async([FAR], serializer="pickle", compression="gzip")
    say.apply_async(["canceled in the ledger"], task_id="canceled")
    hermes.ledger.cancel(*[row["id"] for row in hermes.ledger.find(message_ids=["canceled"])])
    hermes.emit("export", {"report": "ready"}, priority=110)
    subprocess.run([*CELERY, "hermes", "pause", "later"], stdout=sys.stderr, check=True)


def files():
    """Each file's text, or None for a directory."""
    paths = sorted(Path("queues").rglob("*"))
    return {str(path): None if path.is_dir() else path.read_text() for path in paths}


def redis_commands(port):
    """The commands that write each key again."""
    import redis

    client = redis.Redis("127.0.0.1", int(port), decode_responses=True, protocol=2)
    for key in sorted(client.keys()):
        match client.type(key):
            case "string":
                yield ["SET", key, client.get(key)]
            case "list":
                yield from (["RPUSH", key, each] for each in client.lrange(key, 0, -1))
            case "set":
                yield from (["SADD", key, each] for each in sorted(client.smembers(key)))
            case "hash":
                yield from (["HSET", key, *pair] for pair in client.hgetall(key).items())
            case _:
                scored = client.zrange(key, 0, -1, withscores=True)
                yield from (["ZADD", key, repr(score), each] for each, score in scored)


def main(scheme, port=None):
    os.environ.update(environment(scheme, port))
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(APP, directory)
        os.chdir(directory)
        sys.path.insert(0, directory)
        leave_work()
        with contextlib.closing(sqlite3.connect("jobs.db")) as ledger:
            tables = list(ledger.iterdump())
        stored = {"files": files(), "redis": list(redis_commands(port)) if port else [], "ledger": tables}
    print(json.dumps(stored, indent=1).replace(sys.prefix, "/env"))  # Tracebacks name the installation.


if __name__ == "__main__":
    main(*sys.argv[1:])
