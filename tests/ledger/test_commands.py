"""``celery hermes jobs`` and ``celery hermes workers``."""

import functools
import json

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.ledger.conftest import RABBITRUN, run, send


@pytest.fixture
def sql(sqlite_sql):
    return sqlite_sql


@pytest.fixture
def command(cli, hermes):  # noqa: F811
    return functools.partial(cli, hermes.app)


def test_search_shows_a_table_without_payloads_or_escapes(command, ledger):
    run(ledger, send(ledger, "mail\x1b[2J", {"password": "hunter2"}, owner=7), "Bad\x07\nmore", max_retries=2)
    send(ledger, "other")
    out = command("jobs", "search", "--status", "error").out
    assert out.splitlines()[1].split()[:8] == ["1", r"mail\x1b[2J", "hermes", "error", "1", "of", "3", "7"]
    assert out.endswith("Bad\\x07\n")
    assert "hunter2" not in out
    [job] = command("jobs", "search", "--contains", "hunter2", "--json").json
    assert (job["payload"], type(job["start_at"])) == ('{"password":"hunter2"}', float)
    assert "More jobs match" in command("jobs", "search", "--limit", 1).err
    assert len(command("jobs", "search", "-Q", "other,hermes", "--json").json) == 2
    assert "No job matches" in command("jobs", "search", "--owner", 8).err


def test_cancel_needs_a_choice_and_consent(command, ledger, sql):
    send(ledger, owner=7)
    send(ledger)
    assert "Say which jobs" in command("jobs", "cancel", "--yes", status=2).err
    assert "Say which jobs" in command("jobs", "cancel", "--contains", "", "--yes", status=2).err
    assert "Nothing was changed" in command("jobs", "cancel", "--all", input="n\n", status=1).err
    assert command("jobs", "cancel", "--all", "--dry-run").out == "Would cancel 2 jobs.\n"
    assert command("jobs", "cancel", "--owner", 7, "--reason", "Gone", input="y\n").out == "Canceled 1 job.\n"
    assert "No unfinished job has the id 1" in command("jobs", "cancel", 1, "--yes", status=1).err
    assert sql.jobs("status, status_desc") == [("canceled", "Gone"), ("waiting", None)]


def test_prune(command, ledger, sql):
    run(ledger, send(ledger))
    send(ledger)
    assert command("jobs", "prune", "--older-than", "9999y", "--yes").out == "No jobs to prune.\n"
    assert command("jobs", "prune", "--older-than", "0", "--yes").out == "Pruned 1 job.\n"
    assert command("jobs", "prune", "--older-than", "0", "--stale", "--yes", "--json").json["done"] == 1
    assert sql.jobs() == []


def test_workers_are_listed_paused_and_resumed(command, ledger):
    for name in ("w1", "w2"):
        ledger.may_work(name)
    ledger.starting(send(ledger), "hermes", "w1", 0)
    assert command("workers", "pause", "w2").out == "Paused w2.\n"
    rows = [line.split()[:4] for line in command("workers", "list").out.splitlines()[1:]]
    assert rows == [["w1", "shop", "running", "1"], ["w2", "shop", "paused", "-"]]
    assert "Did you mean 'w1'?" in command("workers", "pause", "w11", status=1).err
    assert "names or --all" in command("workers", "resume", status=2).err
    assert command("workers", "resume", "--all", "--json").json == {"resumed": ["w1", "w2"]}
    assert ledger.may_work("w2")


def test_a_missing_or_unreachable_ledger_is_one_line(cli, open_hermes, disk_url, tmp_path):  # noqa: F811
    assert "There is no ledger" in cli(disk_url, "jobs", "search", status=1).err
    app = open_hermes(f"sqlite:///{tmp_path}/missing/jobs.db").app
    [line] = cli(app, "workers", "list", status=1).err.splitlines()
    assert "Cannot use the ledger at sqlite:///" in line


@pytest.mark.xdist_group("rabbitmq")
def test_emit_gives_a_rabbitrun_job_its_row_and_its_types_queue(cli, open_hermes, sql, rabbit):  # noqa: F811
    hermes = open_hermes(sql.url, rabbit.url("rabbitrun-amqp") + "?priorities=100:emails,90:texts")

    assert cli(hermes.app, "emit", "texts", "--dry-run", "--json").json["queue"] == "texts"
    assert cli(hermes.app, "emit", "texts", '{"to": 5}', "--json").json["id"] == "1"
    cli(hermes.app, "emit", "--file", "-", input='{"type": "texts"}\n')

    assert sql.jobs("id, queue, status") == [(1, "texts", "waiting"), (2, "texts", "waiting")]
    assert [json.loads(rabbit.take("texts").body)["payload"] for _ in range(2)] == [
        {"to": 5, "id": 1},
        {"id": 2},
    ]


def test_emit_finds_what_the_ledger_would_refuse_before_it_sends(cli, open_hermes, sql):  # noqa: F811
    app = open_hermes(sql.url, RABBITRUN).app
    lines = '{"type": "emails"}\n{"type": "emails", "payload": {"id": 5}}\n'
    assert "Line 2: With a ledger" in cli(app, "emit", "--file", "-", "--dry-run", input=lines, status=1).err
    assert "must be an object" in cli(app, "emit", "emails", "[1]", "--dry-run", status=1).err
