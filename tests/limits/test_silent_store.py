"""Limited tasks that end while the store does not answer."""

import signal

import pytest

from tests.stores.redis.proxy import Proxy

APP = """
from celery_hermes import Concurrency, LimitedTask

@app.task(name="hold", base=LimitedTask, limits=[Concurrency(100)])
def hold():
    note("held")
    gate("held")
"""


@pytest.mark.long
def test_a_shutdown_does_not_cost_a_timeout_for_each_slot(project, redis_server, redis_client, monkeypatch):
    with Proxy(redis_server.port) as proxy:
        url = f"{proxy.url}/0?socket_timeout=1&socket_connect_timeout=1"
        project.write_app(APP, url, task_acks_late=True)
        app = project.client()
        for _ in range(32):
            app.send_task("hold")
        worker = project.worker(pool="prefork", concurrency=32)
        project.wait_for_notes(32)
        monkeypatch.setattr(proxy.RequestHandlerClass, "silent", True)
        worker.send(signal.SIGTERM)
        project.open_gate("held")

        assert worker.wait(30) == 0
