"""The store on Laravel's tables."""

import json
import select
import time
from pathlib import Path

import kombu
import pytest
import sqlalchemy as sa

from kombu_hermes import Message
from kombu_hermes.broker import Broker
from kombu_hermes.errors import ConfigurationError, SerializeError, StoreError, StoreUnavailable
from kombu_hermes.stores.values import Failure, Item, State
from tests.stores.laravel_sql.conftest import each_database, on_servers, on_sqlite, take
from tests.support.waiting import wait_until


def put(broker, queue="default", **fields):
    item = broker.pack(queue, Message("job", **fields))
    broker.store.put(queue, item)
    return item.body


def failed(broker, queue="default"):
    return list(broker.browser.scan(queue, State.FAILED))


@pytest.fixture
def statements():
    """Every statement that this process sends."""
    sent = []

    def note(connection, cursor, statement, *rest):
        sent.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield sent
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


@pytest.mark.parametrize(
    "url",
    [
        "laravel-sql://host/app",
        "laravel-sql+sqlite://",
        "laravel-sql+oracle://u:hunter2@h/app",
        "laravel-sql+mysql+pymysql://u:hunter2@h:x/app",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigurationError, match="must be like") as error:
        Broker(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.smoke
def test_kombu_keeps_the_whole_url_and_hides_its_passwords():
    url = "laravel-sql+mysql+pymysql://u:hunter2@h/app?charset=utf8mb4&redis_url=redis://:hunter2@r/0"
    connection = kombu.Connection(url).clone()
    assert connection.transport.broker.url == connection.as_uri(include_password=True) == url
    assert connection.as_uri() == "laravel-sql+mysql+pymysql://u:**@h/app?charset=utf8mb4&redis_url=**"
    assert connection.transport.broker.options.driver_query == "charset=utf8mb4"


def test_a_missing_file_or_table_is_named_and_not_made(tmp_path, open_broker):
    path = tmp_path / "typo.sqlite"
    with pytest.raises(StoreError, match="no database at"):
        open_broker(f"laravel-sql+sqlite:///{path}").store.connect()
    assert not path.exists()
    path.touch()
    with pytest.raises(StoreError, match="no table 'jobs'"):
        open_broker(f"laravel-sql+sqlite:///{path}").store.connect()


@on_sqlite
def test_tables_of_version_1_still_open(site, broker):
    site.sql(*(Path(__file__).parent / "version1.sql").read_text().splitlines())
    assert broker.store.paused(["celery"]) == {"celery"}
    assert broker.store.lines.unblock("celery", "a" * 32) == 1710000000.5
    assert [(each.body, each.crashes) for each in take(broker, "celery")] == [(b"ready", 1), (b"blocked", 0)]
    assert [each.failure for each in failed(broker, "celery")] == [Failure("why", None, 5)]
    assert [each.failure for each in failed(broker)] == [Failure("why", "where", 5.5, 9)]


@on_sqlite
def test_a_producer_makes_no_table_and_a_worker_remakes_dropped_ones(site, broker):
    put(broker)
    assert site.sql("SELECT name FROM sqlite_master WHERE name LIKE '%hermes%'") == []
    assert len(take(broker)) == 1
    site.sql("DROP TABLE jobs_hermes1_returns")
    with pytest.raises(StoreError):
        take(broker)
    assert take(broker) == []


@each_database
def test_a_claim_that_was_returned_cannot_settle_the_next(site, broker):
    put(broker)
    [first] = take(broker)
    broker.store.release(first)
    assert site.sql("SELECT attempts, reserved_at FROM jobs") == [(0, None)]
    [second] = take(broker)

    broker.store.release(first)
    broker.store.ack(first)

    assert broker.store.renew([first, second]) == [first]


@each_database
def test_a_full_column_of_attempts_stops_nothing(site, broker):
    put(broker)
    site.sql("UPDATE jobs SET attempts = 255")
    [claim] = take(broker)
    assert broker.unpack(claim).message.retries == 255
    broker.store.forward(claim, "php")
    assert site.sql("SELECT queue, attempts FROM jobs") == [("php", 255)]


@each_database
def test_a_job_that_fails_twice_is_kept_twice_whatever_its_reason(site, broker):
    body = put(broker, payload={"text": "žltý 😀"})
    broker.store.fail(take(broker)[0], Failure("zero \0 lone \ud800\nline", expires_at=1))
    broker.store.put_failed("default", Item(body, 0), Failure("again"))
    assert [(each.body, each.failure.reason) for each in failed(broker)] == [
        (body, "zero \\0 lone \\ud800\nline"),
        (body, "again"),
    ]
    list(broker.store.expire_failed("default"))
    assert site.count("failed_jobs") == 1


@on_sqlite
def test_what_failed_jobs_cannot_hold_is_kept_in_our_table(site, broker):
    site.sql("INSERT INTO jobs VALUES (1, 'default', CAST(x'ff' AS TEXT), 0, NULL, 0, 0)")
    broker.store.fail(take(broker)[0], Failure("unreadable"))
    assert ([each.body for each in failed(broker)], site.count("failed_jobs")) == ([b"\xff"], 0)
    with pytest.raises(SerializeError, match="UTF-8"):
        broker.browser.revive(failed(broker)[0])
    assert len(failed(broker)) == 1


@on_sqlite
def test_a_row_of_failed_jobs_with_no_valid_date_hides_no_failure(site, broker):
    for number, date in enumerate(["'0000-00-00 00:00:00'", "5", "'1970-01-01 00:01:00'"]):
        site.sql(
            f"INSERT INTO failed_jobs VALUES ({number}, {number}, 'database', 'default', '', '', {date})"
        )
    assert [each.failure.failed_at for each in failed(broker)] == [0, 0, 60]


@on_sqlite
def test_without_failed_jobs_a_failure_is_still_kept_and_the_doctor_says_so(site, broker):
    site.sql("DROP TABLE failed_jobs")
    body = put(broker)
    broker.store.fail(take(broker)[0], Failure("why"))
    assert [each.body for each in failed(broker)] == [body]
    [finding] = broker.store.checks([])["failed_jobs"]()
    assert "no table 'failed_jobs'" in finding.detail


@on_sqlite
def test_the_doctor_names_sqlites_settings_and_finds_their_victims(broker):
    [finding] = broker.store.checks([])["locking"]()
    assert finding.level == "warning" and "'IMMEDIATE'" in finding.fix and "busy_timeout" in finding.fix
    put(broker)
    broker.store.fail(take(broker)[0], Failure("PDOException: General error: 5 database is locked"))
    assert [each.level for each in broker.store.checks([])["locking"]()] == ["problem"]


@on_sqlite
def test_quick_acks_behind_a_backlog_share_a_statement_and_are_written_without_another_claim(
    site, broker, statements, monkeypatch
):
    monkeypatch.setattr("kombu_hermes.stores.laravel_sql.store._QUICK_SECONDS", 60)
    for _ in range(30):
        put(broker)
    broker.store.watch("default")
    for claim in take(broker, limit=30):
        broker.store.ack(claim)
    wait_until(lambda: site.count("jobs") == 0)
    assert sum(each.startswith("DELETE FROM jobs ") for each in statements) < 10


@on_sqlite
def test_idle_stores_of_one_process_share_one_query_for_queues_pauses_and_signals(
    site, open_broker, statements
):
    consumer, upkeep = (open_broker(site.url, polling_interval=0.2) for _ in range(2))
    queues = ["default", "high", "celery"]
    should_stop = upkeep.shutdown_signal().watch(time.time())
    for queue in queues:
        consumer.store.watch(queue)

    def turn():
        before = len(statements)
        assert not (consumer.store.claim(queues, 1) or upkeep.store.paused(queues) or should_stop())
        upkeep.store.maintain(queues)
        return statements[before:]

    wait_until(lambda: not turn())
    statements.clear()
    wait_until(lambda: len(statements) >= 3)
    assert len(set(statements)) == 1 and all(
        name in statements[0] for name in ("cache", "records", "messages")
    )
    assert not select.select([consumer.store.fileno()], [], [], 0)[0]


@on_servers
def test_a_locked_row_is_skipped(site, broker):
    first, second = put(broker), put(broker)
    [(row,)] = site.sql("SELECT MIN(id) FROM jobs")
    with sa.create_engine(site.database_url, poolclass=sa.NullPool).begin() as connection:
        connection.execute(sa.text(f"SELECT * FROM jobs WHERE id = {row} FOR UPDATE"))
        assert [each.body for each in take(broker)] == [second]
    assert [each.body for each in take(broker)] == [first]


@on_servers
def test_a_restart_is_temporary_and_an_old_connection_is_replaced(site, broker, open_broker):
    producer = open_broker(site.url)
    put(producer, payload={"password": "hunter2"})
    [claim] = take(broker)
    site.server.kill()
    for _ in range(2):
        with pytest.raises(StoreUnavailable) as error:
            broker.store.fail(claim, Failure("why"))
        assert "hunter2" not in str(error.value)
    site.server.start()
    body = put(producer)
    assert json.loads(take(broker)[0].body)["uuid"] == json.loads(body)["uuid"]
