"""A job's row, from its sending to its end."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kombu_hermes import ConfigurationError, Message, SerializeError
from tests.ledger.conftest import run, send


def test_a_job_is_waiting_then_processing_then_a_success(ledger, sql):
    message = send(ledger, payload={"to": "žofia"}, owner=7, object=2**40)
    [(queue, payload, *rest)] = sql.jobs("queue, payload, status, id_owner, id_object, start_at")
    assert (queue, json.loads(payload), rest) == ("hermes", {"to": "žofia"}, ["waiting", 7, 2**40, None])
    attempt = ledger.starting(message, "hermes", "w1", 2)
    assert attempt.retries_left is None
    assert sql.jobs("status, max_retries, start_at IS NULL, end_at") == [("processing", 3, 0, None)]
    ledger.finished(attempt, None, False)
    assert sql.jobs("status, retries, end_at >= start_at") == [("success", 0, 1)]


def test_a_php_message_gets_one_row_however_many_workers_start_it(open_hermes, sql):
    ledgers = [open_hermes(sql.url).ledger for _ in range(4)]
    message = Message("from.php", [1], "abc")
    with ThreadPoolExecutor(4) as pool:
        attempts = list(pool.map(lambda ledger: ledger.starting(message, "hermes", "w1", 0), ledgers))
    [job] = ledgers[0].find()
    assert {attempt.job_id for attempt in attempts} == {job["id"]}
    assert (job["type"], job["message_id"], job["payload"]) == ("from.php", "abc", "[1]")


@pytest.mark.parametrize(("max_retries", "shown"), [(1, 2), (math.inf, 0)])
def test_failures_are_counted_and_the_last_error_is_kept(ledger, sql, max_retries, shown):
    message = send(ledger)
    run(ledger, message, "first", will_retry=True, max_retries=max_retries)
    assert sql.jobs("status, retries, last_error, end_at") == [("waiting", 1, "first", None)]
    run(ledger, replace(message, retries=1), "second", max_retries=max_retries)
    assert sql.jobs("status, retries, max_retries, last_error") == [("error", 2, shown, "second")]


def test_a_retry_past_the_tasks_usual_limit_still_runs(ledger, sql):
    message = send(ledger)
    run(ledger, message, "again", will_retry=True)
    run(ledger, replace(message, retries=1))
    assert sql.jobs() == [("success",)]


def test_the_senders_terms_override_the_handlers_retries(ledger):
    limited = send(ledger, attempts=3)
    assert run(ledger, limited, "no", will_retry=True, max_retries=25).retries_left == 2
    assert run(ledger, replace(limited, retries=1), max_retries=25).retries_left == 1
    assert run(ledger, send(ledger, requeue_error=False), max_retries=25).retries_left == 0


def test_a_job_whose_row_is_out_of_retries_is_skipped_until_it_is_replayed(ledger, sql):
    message = send(ledger, attempts=5)
    run(ledger, message, "no", will_retry=True)
    sql("UPDATE jobs SET max_retries = 1")
    assert run(ledger, message) == "it is out of retries"
    assert sql.jobs() == [("error",)]
    run(ledger, message)
    assert sql.jobs() == [("success",)]


def test_auto_delete_end_removes_only_a_success(ledger, sql):
    run(ledger, send(ledger, auto_delete_end=True))
    run(ledger, send(ledger, auto_delete_end=True), "no")
    assert (sql.jobs(), sql("SELECT COUNT(*) FROM hermes_messages")) == ([("error",)], [(1,)])


def test_a_canceled_job_is_skipped_every_time(ledger, sql):
    message = send(ledger)
    assert ledger.cancel(1, reason="Not needed") == 1
    assert [run(ledger, message), run(ledger, message)] == ["it was canceled"] * 2
    assert sql.jobs("status, status_desc, start_at") == [("canceled", "Not needed", None)]


def test_a_cancel_during_an_attempt_stops_the_retry(ledger):
    message = send(ledger)
    attempt = ledger.starting(message, "hermes", "w1", 3)
    ledger.cancel(attempt.job_id)
    ledger.finished(attempt, "no", True)
    assert run(ledger, replace(message, retries=1)) == "it was canceled"


def test_a_late_outcome_does_not_overwrite_a_newer_attempt(ledger, sql):
    message = send(ledger)
    late = ledger.starting(message, "hermes", "w1", 3)
    run(ledger, replace(message, retries=1))
    ledger.finished(late, "no", True)
    assert sql.jobs() == [("success",)]


def test_a_row_deleted_by_hand_is_made_again(ledger, sql):
    message = send(ledger)
    sql("DELETE FROM jobs")
    run(ledger, message)
    assert sql.jobs("id, status") == [(2, "success")]


def test_a_failed_send_removes_the_row_that_it_made_and_no_other(ledger, sql):
    for message in (send(ledger), Message("new")):
        with pytest.raises(OSError, match="full"), ledger.sending(message, "hermes"):
            raise OSError("full")
    assert sql.jobs("id") == sql("SELECT job_id FROM hermes_messages") == [(1,)]


def test_any_text_and_any_size_can_be_recorded(ledger):
    text = "'; DROP TABLE jobs; -- %s :x \0 🦊 \ud800" + "é" * 70_000
    for id in (text + "a", text + "A"):
        run(ledger, Message(text, {"big": text}, id), text, queue=text)
    [job] = ledger.find(message_ids=[text + "a"], types=[text])
    assert job["last_error"].startswith("'; DROP TABLE jobs; -- %s :x \0 🦊 \\ud800é")
    assert "sha256" in json.loads(job["payload"])["omitted"]


@pytest.mark.parametrize("protocol", [1, 2])
def test_plain_tasks_are_recorded_by_the_app_that_sends_them(open_hermes, sqlite_sql, tmp_path, protocol):
    hermes, other = open_hermes(sqlite_sql.url), open_hermes(f"sqlite:///{tmp_path}/other.db")
    hermes.app.conf.task_protocol = protocol
    with hermes.ledger.terms(owner=3):
        result = hermes.app.send_task("add", [1, 2], queue="sums")
    with pytest.raises(Exception, match="not JSON serializable"):
        hermes.app.send_task("add", [object()])
    [job] = hermes.ledger.find()
    fields = [job[name] for name in ("message_id", "type", "queue", "payload", "id_owner")]
    assert fields == [result.id, "add", "sums", "[1,2]", 3]
    assert list(other.ledger.find()) == []


@pytest.mark.parametrize("terms", [{"owner": "7"}, {"object": 2**63}, {"attempts": 0}, {"requeue_error": 0}])
def test_bad_terms_are_named(open_hermes, sqlite_sql, terms):
    with pytest.raises(ConfigurationError, match=f"^{next(iter(terms))} must be"):
        open_hermes(sqlite_sql.url).ledger.terms(**terms)


def test_a_malformed_message_is_refused_before_it_is_recorded(open_hermes, sqlite_sql):
    with pytest.raises(SerializeError):
        send(open_hermes(sqlite_sql.url).ledger, type=None)
    assert sqlite_sql.tables() == set()
