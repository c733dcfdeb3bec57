from tests.ledger.conftest import send


def test_a_new_worker_runs_and_its_pause_outlasts_a_restart(ledger, sql):
    ledger.worker_started("w1")
    assert ledger.may_work("w1")
    assert sql("SELECT name, status, groupName FROM rabbit_monitor") == [("w1", 1, "shop")]
    sql("UPDATE rabbit_monitor SET status = 0")
    ledger.worker_stopped("w1")
    ledger.worker_started("w1")
    assert (ledger.may_work("w1"), ledger.may_work("w2")) == (False, True)
    sql("UPDATE rabbit_monitor SET status = 1")
    assert ledger.may_work("w1")


def test_the_row_lists_the_running_jobs(ledger, sql):
    ledger.may_work("w1")
    attempts = [ledger.starting(send(ledger), "hermes", "w1", 0) for _ in range(11)]
    for attempt in [attempts[0], *attempts[2:10]]:
        ledger.finished(attempt, None, False)
    assert sql("SELECT jobID FROM rabbit_monitor") == [("2 11",)]
    ledger.worker_stopped("w1")
    assert sql("SELECT jobID FROM rabbit_monitor") == [(None,)]


def test_more_jobs_than_the_column_can_list_still_start(ledger, sql):
    ledger.may_work("w1")
    sql("INSERT INTO jobs (id, queue, payload) VALUES (:id, 'q', '{}')", id=10**18)
    attempts = [ledger.starting(send(ledger), "hermes", "w1", 0) for _ in range(14)]
    [(listed,)] = sql("SELECT jobID FROM rabbit_monitor")
    assert listed.split() == [str(attempt.job_id) for attempt in attempts[:12]]


def test_the_heartbeat_drops_a_job_that_ended_elsewhere(ledger, sql):
    ledger.may_work("w1")
    for _ in range(2):
        ledger.starting(send(ledger), "hermes", "w1", 0)
    sql("UPDATE jobs SET status = 'success' WHERE id = 1")
    sql("UPDATE rabbit_monitor SET modifiedAt = '2020-01-01 00:00:00'")
    ledger.may_work("w1")
    assert sql("SELECT jobID, modifiedAt > '2021-01-01' FROM rabbit_monitor") == [("2", 1)]
