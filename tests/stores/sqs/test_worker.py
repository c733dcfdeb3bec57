"""Real workers on moto."""

import json
import shutil
from pathlib import Path

import pytest

from tests.stores.sqs.test_messages import PHP_BODY

pytestmark = pytest.mark.xdist_group("sqs")

APP = """
from celery_hermes import Hermes

hermes = Hermes(app)

@hermes.handler("job")
def job(message):
    note(message.payload)
    gate("finish")
"""


def test_the_example(aws, project, sqs_url, monkeypatch):
    shutil.copy(Path(__file__).parents[3] / "examples" / "sqs" / "app.py", project.path)
    monkeypatch.setenv("BROKER_URL", sqs_url)
    assert project.python("app.py").returncode == 0
    worker = project.worker(pool="prefork")
    worker.wait_for_log("Report 7 is ready")
    project.wait_until(lambda: aws.counts_of("exports") == (0, 1, 0))
    assert worker.stop() == 0
    assert aws.counts_of("exports_high") == (0, 0, 0)
    assert "Traceback" not in worker.log


@pytest.mark.parametrize(
    "pool",
    [
        "solo",
        *(
            pytest.param(pool, marks=pytest.mark.long)
            for pool in ("prefork", "threads", "gevent", "eventlet")
        ),
    ],
)
def test_a_bad_body_is_set_aside_and_a_long_task_keeps_its_message(aws, project, sqs_url, pool):
    aws.send("hermes", "{not json")
    aws.create("hermes-failed")
    project.write_app(APP, sqs_url, {"visibility_timeout": 2})
    worker = project.worker(pool=pool)
    [failed] = project.wait_until(lambda: aws.receive("hermes-failed"))
    assert failed["Body"] == "{not json"
    assert "not JSON" in json.loads(failed["MessageAttributes"]["hermes-failure"]["StringValue"])["reason"]
    aws.send("hermes", PHP_BODY % "")
    project.wait_for_notes(1)
    assert "Messages" not in aws.client.receive_message(QueueUrl=aws.url("hermes"), WaitTimeSeconds=3)
    project.open_gate("finish")
    assert worker.stop() == 0
    assert (project.notes(), aws.counts_of("hermes")) == ([{"to": "žofia/x"}], (0, 0, 0))
    assert "Traceback" not in worker.log
