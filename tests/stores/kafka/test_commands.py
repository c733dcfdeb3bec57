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
