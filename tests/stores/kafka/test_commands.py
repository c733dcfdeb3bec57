import pytest

from tests.cli.conftest import cli  # noqa: F401

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("list", "cannot show or pick out messages"),
        ("cancel --type job --yes", "cannot show or pick out messages"),
        ("replay --yes", "move --queue NAME-failed --to-queue NAME"),
        ("limits", "cannot keep limits"),
        ("pause -Q hermes", "no place for state that workers share"),
    ],
)
def test_a_command_says_what_kafka_cannot_do_and_advises_no_purge(request, kafka_url, command, text):
    error = request.getfixturevalue("cli")(kafka_url, *command.split(), status=1).err
    assert text in error and "purge" not in error


def test_a_worker_with_limits_does_not_start(project, kafka_url):
    source = """
        from celery_hermes import Concurrency, Hermes
        Hermes(app).handler("job", limits=[Concurrency(1)])(print)
    """
    project.write_app(source, kafka_url)
    worker = project.worker(wait=False)
    assert worker.wait(60) != 0
    assert "has limits, which hermes-kafka:// cannot keep" in worker.log
