"""RabbitMQ goes on delivering while a consumer waits for the answer to its cancel."""

import pytest

from kombu_hermes import Emitter

pytestmark = pytest.mark.xdist_group("rabbitmq")

APP = """
    from celery_hermes import Hermes

    hermes = Hermes(app, max_items=1)

    @hermes.handler("job")
    def job(message):
        note(message.id)
"""


def test_a_gate_that_closes_on_a_backlog_stops_every_queue_and_loses_nothing(project, rabbit):
    options = {"priorities": {110: "high", 100: "normal"}}
    project.write_app(APP, rabbit.url(), options, worker_prefetch_multiplier=200)
    with Emitter(rabbit.url(), **options) as emitter:
        for priority in (110, 100) * 40:
            emitter.emit("job", priority=priority)

    worker = project.worker(wait=False)

    assert worker.wait(60) == 0, worker.log[-3000:]
    assert "Traceback" not in worker.log
    assert len(project.notes()) == 1
    project.wait_until(lambda: rabbit.depth("high") + rabbit.depth("normal") == 79)
