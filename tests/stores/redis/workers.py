"""The app that this directory's real workers run."""

from tests.stores.redis.helpers import PRIORITIES

APP = """
from celery_hermes import Hermes
hermes = Hermes(app)

@hermes.handler("job")
def job(message):
    note(message.payload["n"])
    if message.payload["n"] == "slow":
        gate("go")

@hermes.handler("flaky", max_retries=1, retry_delay=0.01)
def flaky(message):
    note(f"try {message.retries}")
    if not message.retries:
        raise RuntimeError("Thrown on purpose")

@app.task(name="plain")
def plain(n):
    note(n)
"""


def write_app(project, url, conf=None, **options):
    project.write_app(APP, url, {"priorities": PRIORITIES, **options}, **conf or {})


def assert_serves(project, worker):
    """It takes a new message from a shared queue and from a private one, and answers remote control."""
    before, client = len(project.notes()), project.client()
    client.send_task("plain", ["shared"], queue="high")
    client.send_task("plain", ["private"])
    assert sorted(project.wait_for_notes(before + 2)[before:]) == ["private", "shared"]
    worker.wait_for(lambda: client.control.ping([worker.name], timeout=1))
