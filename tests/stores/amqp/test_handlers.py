"""Handlers under real workers, with php-amqplib on the other side."""

import json
import shutil
from pathlib import Path

import pytest

from kombu_hermes import Emitter
from tests.support.processes import Process

pytestmark = pytest.mark.xdist_group("rabbitmq")

EXAMPLES = Path(__file__).parents[3] / "examples"
APP = """
from celery_hermes import Hermes

hermes = Hermes(app, forward_to="for_php")

@hermes.handler("jobs", max_retries=1, retry_delay=0.2)
def job(message):
    note([message.payload, message.retries])
    if message.payload == ["slow"]:
        gate("finish")
    elif message.payload == ["fatal"]:
        os.kill(os.getpid(), signal.SIGKILL)
    elif message.payload == ["raise"]:
        raise ValueError("no luck")
"""
JOBS = {"priorities": {100: "jobs"}}


@pytest.mark.parametrize(
    ("style", "scheme", "options"),
    [
        ("hermes5", "hermes-amqp", {"durable": False}),
        ("quorum", "rabbitrun-amqp", {"queue_type": "quorum"}),
        pytest.param("hermes6", "hermes-amqp", {}, marks=pytest.mark.long),
        pytest.param("classic", "rabbitrun-amqp", {}, marks=pytest.mark.long),
    ],
)
def test_phps_message_is_run_retried_and_failed(project, rabbit, style, scheme, options):
    rabbit.require_style(style)
    project.write_app(APP, rabbit.url(scheme), JOBS | options)
    worker = project.worker(pool="prefork")
    rabbit.publish("jobs", b"secret")
    assert rabbit.take("jobs-failed").body == b"secret"
    rabbit.php(style, "jobs", "send", "jobs", '["raise"]')
    failed = rabbit.take("jobs-failed")
    assert project.notes() == [[["raise"], 0], [["raise"], 1]]
    assert "no luck" in failed.headers["hermes-traceback"]
    assert "jobs-delay-125ms" in rabbit.queues()
    assert worker.stop() == 0
    assert (rabbit.depth("jobs"), "secret" in worker.log) == (0, False)


def test_the_rabbitmq_example_forwards_to_php_what_it_has_no_handler_for(project, rabbit, monkeypatch):
    shutil.copy(EXAMPLES / "rabbitmq" / "app.py", project.path)
    monkeypatch.setenv("BROKER_URL", rabbit.url())
    assert project.python("app.py").returncode == 0
    sent = rabbit.php("hermes6", "exports", "send", "invoice.send", '{"n":1}')
    project.worker(pool="prefork").wait_for_log("Report 7 is ready")
    assert rabbit.php("hermes6", "exports_php", "take", 1) == sent


def test_the_rabbitrun_example_broadcasts_to_php_too(project, rabbit, monkeypatch):
    shutil.copy(EXAMPLES / "rabbitrun" / "app.py", project.path)
    monkeypatch.setenv("BROKER_URL", rabbit.url("rabbitrun-amqp"))
    with Process(rabbit.php_command("pubsub", "sent", "take", 1), project.path / "php.log") as php:
        php.wait_for_log("subscribed")
        assert project.python("app.py").returncode == 0
        project.worker(pool="prefork").wait_for_log("Sent to ada@example.com")
        assert php.wait() == 0
        assert json.loads(php.log.splitlines()[-1]) == {"to": "ada@example.com"}


def test_a_broadcast_that_fails_is_kept_and_not_sent_to_everyone_again(project, rabbit):
    project.write_app(APP, rabbit.url("rabbitrun-amqp"), JOBS | {"pubsub": ["jobs"]})
    project.worker()
    rabbit.php("pubsub", "jobs", "send", "", '["raise"]')
    assert rabbit.take("jobs-failed").body == b'["raise"]'
    assert project.notes() == [[["raise"], 0]]


@pytest.mark.parametrize(
    "mishap", ["drop_connections", pytest.param("kill_and_restart_server", marks=pytest.mark.long)]
)
def test_nothing_is_lost_when_rabbitmq_goes_away(project, rabbit, mishap):
    project.write_app(APP, rabbit.url(), JOBS)
    worker = project.worker(pool="prefork")
    with Emitter(rabbit.url(), **JOBS) as emitter:
        emitter.emit("jobs", ["slow"])
        project.wait_for_notes(1)
        emitter.emit("jobs", ["delayed"], countdown=2)
        getattr(rabbit, mishap)()
        project.open_gate("finish")
        emitter.emit("jobs", ["after"])
    project.wait_until(
        lambda: {note[0][0] for note in project.notes()[1:]} == {"slow", "delayed", "after"}, 60
    )
    assert worker.stop() == 0
    assert rabbit.depth("jobs") == 0


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"queue_type": "quorum"}], ids=["classic", "quorum"])
def test_a_message_that_kills_its_workers_goes_to_failed(project, rabbit, options):
    project.write_app(APP, rabbit.url("rabbitrun-amqp"), JOBS | options | {"max_deliveries": 2})
    rabbit.php(options.get("queue_type", "classic"), "jobs", "send", "", '["fatal"]')
    assert [project.worker(wait=False).wait() for _ in range(2)] == [-9, -9]
    project.worker()
    assert "max_deliveries" in rabbit.take("jobs-failed").headers["hermes-reason"]
    assert len(project.notes()) == 2
