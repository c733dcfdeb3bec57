from datetime import timedelta

import pytest

from celery_hermes.ledger import search
from kombu_hermes import ConfigurationError
from tests.ledger.conftest import insert_as_php, run, send

DAY = timedelta(days=1)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(search, "PAGE", 2)


def ids(ledger, **filters):
    return [job["id"] for job in ledger.find(**filters)]


def test_filters_combine_and_the_newest_come_first(ledger):
    send(ledger, "a", {"to": "žofia"}, owner=1)
    send(ledger, "b", {"off": "100%"}, owner=1, object=5)
    run(ledger, send(ledger, "b", {"off": "1000"}, queue="other", id="third"))
    send(ledger, "c")
    assert ids(ledger) == [4, 3, 2, 1]
    assert ids(ledger, types=["a", "b"], owners=[1]) == [2, 1]
    assert ids(ledger, objects=[5]) == ids(ledger, contains="100%") == ids(ledger, ids=[2, 9]) == [2]
    assert ids(ledger, queues=["other"]) == ids(ledger, statuses=["success"]) == [3]
    assert (ids(ledger, message_ids=["third"]), ids(ledger, contains="žof")) == ([3], [1])
    with pytest.raises(ConfigurationError, match="types must be a list"):
        ledger.find(types="ab")


def test_only_unfinished_jobs_are_canceled(ledger, sql):
    run(ledger, send(ledger))
    run(ledger, send(ledger), "not worth a retry", max_retries=5)
    send(ledger)
    assert ledger.cancel(1, 2, 3, 4) == 1
    assert sql.jobs() == [("success",), ("error",), ("canceled",)]


def test_prune_keeps_what_a_worker_may_still_need(ledger, sql):
    run(ledger, send(ledger))
    run(ledger, send(ledger), "no", max_retries=5)
    dropped, _still_queued, _waiting = (send(ledger) for _ in range(3))
    ledger.cancel(3, 4)
    run(ledger, dropped)
    insert_as_php(sql)
    insert_as_php(sql, status="error", retries=1, end_at="2020-01-01")
    assert ledger.prune(DAY, stale=True) == 0
    sql("UPDATE jobs SET end_at = '2020-01-01' WHERE end_at IS NOT NULL")
    sql("UPDATE hermes_messages SET created_at = '2020-01-01'")
    assert (ledger.search.count_old(DAY, False), ledger.prune(DAY), ids(ledger)) == (3, 3, [7, 6, 5, 4])
    assert (ledger.prune(DAY, stale=True), ids(ledger)) == (1, [7, 6, 4])
    assert sql("SELECT job_id FROM hermes_messages") == [(4,)]
