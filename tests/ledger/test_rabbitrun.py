"""An existing RabbitRun database, reached by an account that may not change its tables."""

import json
import math
from datetime import timedelta

import pytest

from kombu_hermes import Message, SerializeError
from tests.ledger.conftest import ON_MARIADB, RABBITRUN, insert_as_php, load, run, send

pytestmark = ON_MARIADB


@pytest.fixture
def sql(mariadb_sql):
    load(mariadb_sql, "rabbitrun.sql")
    return mariadb_sql


@pytest.fixture
def hermes(open_hermes, mariadb, sql):
    name = sql.url.rpartition("/")[2]
    mariadb.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {name}.* TO php@'127.0.0.1' IDENTIFIED BY 'pw'")
    return open_hermes(mariadb.url(name, "php:pw"), RABBITRUN)


@pytest.fixture
def deliver(hermes):
    def deliver(job_id, *outcome, older=False):
        body = {"id": job_id, "payload": {}} if older else {"payload": {"id": job_id}}
        envelope = hermes.broker.options.format_for("emails").decode(json.dumps(body).encode(), "emails")
        return run(hermes.ledger, envelope.message, *outcome, queue="emails")

    return deliver


def test_phps_jobs_are_updated_in_their_own_rows(ledger, sql, deliver):
    deliver(insert_as_php(sql))
    deliver(insert_as_php(sql), "Ação 🦊", older=True)
    deliver(str(insert_as_php(sql, auto_delete_end=True)))
    assert sql.jobs("status, last_error") == [("success", None), ("error", "Ação \\U0001f98a")]
    assert [job["type"] for job in ledger.find(contains="a/b")] == ["emails", "emails"]
    assert ledger.prune(timedelta(0), stale=True) == 1
    assert sql.tables() == {"jobs", "rabbit_monitor"}


def test_a_job_that_is_gone_canceled_or_out_of_retries_is_skipped(sql, deliver):
    assert deliver(insert_as_php(sql, status="canceled")) == "it was canceled"
    assert deliver(insert_as_php(sql, retries=3, max_retries=3)) == "it is out of retries"
    assert deliver(404) == deliver(10**19 - 1) == "its row is gone"
    assert sql.jobs("status, start_at") == [("canceled", None), ("error", None)]


def test_the_row_decides_the_retries(sql, deliver):
    job_id = insert_as_php(sql, retries=1, max_retries=3)
    assert [deliver(job_id, "no", again).retries_left for again in (True, False)] == [1, 0]
    assert deliver(job_id) == "it is out of retries"
    assert deliver(insert_as_php(sql, requeue_error=False)).retries_left == 0
    assert deliver(insert_as_php(sql, retries=50, max_retries=0)).retries_left == math.inf


def test_a_sent_job_carries_its_rows_id_as_phps_do(hermes, ledger, sql):
    message = send(ledger, "emails", {"to": "ž"}, "emails", owner=7, attempts=3)
    body = json.loads(hermes.broker.pack("emails", message).body)
    assert (message.id, body["payload"], "kombu" in body) == ("1", {"to": "ž", "id": 1}, False)
    with ledger.sending(message, "emails") as again:
        assert again == message
    with pytest.raises(OSError, match="refused"), ledger.sending(Message("emails"), "emails"):
        raise OSError("refused")
    send(ledger, "news", {"a": "broadcast"}, "news")
    assert sql.jobs("payload, id_owner, max_retries") == [('{"to":"\\u017e"}', 7, 3)]


@pytest.mark.parametrize(("payload", "complaint"), [([1], "must be an object"), ({"id": 5}, 'an "id"')])
def test_a_payload_with_no_room_for_the_id_is_refused(ledger, sql, payload, complaint):
    with pytest.raises(SerializeError, match=complaint):
        send(ledger, "emails", payload, "emails")
    assert sql.jobs() == []


def test_phps_workers_and_retrying_jobs_can_be_managed(ledger, sql):
    sql("INSERT INTO rabbit_monitor (name, groupName) VALUES ('php1', 'services')")
    assert (ledger.may_work("php1"), ledger.may_work("python🦊")) == (False, True)
    assert len(ledger.monitor.all()) == 2
    retrying, ended = (insert_as_php(sql, status="error", retries=count) for count in (1, 10))
    assert (ledger.cancel(retrying, ended), sql.jobs()) == (1, [("canceled",), ("error",)])
