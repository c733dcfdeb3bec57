import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from celery_hermes.monitoring import counters, registry
from celery_hermes.monitoring.counters import CounterWriter
from kombu_hermes import StoreUnavailable
from tests.store_fixtures import each_backend


@pytest.fixture
def records(open_broker, disk_url):
    return open_broker(disk_url).records


def writer():
    return CounterWriter(lambda type: type.startswith("app."))


@each_backend("records")
def test_workers_that_write_at_once_lose_no_count(open_broker, url):
    def work(number):
        own, records = writer(), open_broker(url).records
        for _ in range(10):
            own.add(time.time(), {"app.add": {"done": 1, "longest_run": number}})
            own.write(records)
        return own

    records = open_broker(url).records
    with ThreadPoolExecutor(4) as threads:
        for each in list(threads.map(work, range(4))):
            each.write(records)
    assert counters.read_totals(records) == {"app.add": {"done": 40, "longest_run": 3}}
    for seconds in (600, 86400):
        periods = counters.read_periods(records, seconds).values()
        assert sum(each["app.add"]["done"] for each in periods if each) == 40


def test_invented_types_fill_bounded_space_and_crowd_out_no_task(records):
    own = writer()
    for batch in range(3):
        own.add(time.time(), {f"invented-{batch}-{n}": {"forwarded": 1} for n in range(500)})
        own.write(records)
    own.add(time.time(), {"app.add": {"done": 1}})
    own.write(records)
    totals = counters.read_totals(records)
    assert len(totals) <= counters.MOST_UNKNOWN_TYPES + 2
    assert totals["app.add"] == {"done": 1}
    assert sum(each.get("forwarded", 0) for each in totals.values()) == 1500


def test_a_week_is_kept_in_a_fixed_number_of_records(records):
    own, now = writer(), time.time()
    for hours_ago in range(400, -1, -1):
        own.add(now - hours_ago * 3600, {"app.add": {"done": 1}})
        own.write(records)
    own.add(now - counters.HOURS.kept * 3600, {"app.late": {"done": 1}})
    own.write(records)
    assert len(records.all(counters.TABLE)) <= counters.MINUTES.kept + counters.HOURS.kept + 1
    week = [each for each in counters.read_periods(records, counters.WEEK).values() if each]
    assert len(week) >= 7 * 24
    assert all(each == {"app.add": {"done": 1}} for each in week)


def test_counts_outlast_an_outage_and_a_damaged_record(records, monkeypatch):
    def down(*args):
        raise StoreUnavailable("It is down")

    own = writer()
    records.set(counters.TABLE, "total", "{cut sh")
    own.add(time.time(), {"app.add": {"done": 1}})
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(records, "swap", down)
        own.write(records)
    own.add(time.time(), {"app.add": {"done": 1}})
    own.write(records)
    assert counters.read_totals(records) == {"app.add": {"done": 2}}


@pytest.fixture
def version1(records, monkeypatch):
    for table, rows in json.loads(Path(__file__).with_name("version1.json").read_text()).items():
        for key, value in rows.items():
            records.set(table, key, value)
    monkeypatch.setattr(records, "now", lambda: 1_800_000_001.0)
    return records


def test_version_1_is_read(version1):
    assert counters.read_totals(version1)["app.add"]["done"] == 7
    assert counters.read_periods(version1, 60)[1_800_000_000]["app.add"]["run_seconds"] == 3
    version1.set(registry.TABLE, "newer", '{"v": 2}')
    [report] = registry.read_reports(version1, version1.now())
    assert (report.name, report.running[0]["type"]) == ("w1@host", "app.add")


def test_a_lost_worker_is_listed_until_it_is_replaced_or_forgotten(version1):
    [old] = registry.read_reports(version1, now := version1.now() + 60)
    new = registry.WorkerReport(**vars(old) | {"pid": 42, "started": now, "last_seen": now})
    registry.write_report(version1, "new", new)
    assert registry.read_reports(version1, now) == [new]
    registry.forget_lost(version1, now + 3590)
    assert list(version1.all(registry.TABLE)) == ["new"]
