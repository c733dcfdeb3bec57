import itertools
import re
import sys
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import crontab

from celery_hermes.beat import HermesScheduler
from celery_hermes.beat.progress import TABLE, EntryProgress
from celery_hermes.beat.ticks import tick_id, ticks_after
from kombu_hermes.stores.values import State
from tests.store_fixtures import each_backend
from tests.support.project import close_pools

ZONE = ZoneInfo("Europe/Berlin")


def sent(broker):
    messages = [broker.unpack(each).message for each in broker.browser.scan("celery", State.READY)]
    return [each for each in messages if each.type == "tick"]


@each_backend("lines", only=("disk", "redis"), quick=("redis",))
def test_several_schedulers_send_each_tick_once_though_some_are_killed(project, write_app, broker, command):
    write_app("", beat_scheduler="hermes", beat_schedule={"often": {"task": "tick", "schedule": 0.25}})
    beats = [project.start(sys.executable, "-m", "celery", "-A", "app", "beat", "-l", "info") for _ in "abc"]
    for beat in beats:
        beat.wait_for_log("beat: Starting")

    def progress():
        record = EntryProgress.parse(broker.records.get(TABLE, "often") or EntryProgress("", "", 0).to_text())
        return record.last_run

    def wait_for_ticks(count):
        before = len(sent(broker))
        project.wait_until(lambda: len(sent(broker)) >= before + count)

    for beat in beats[:2]:
        wait_for_ticks(3)
        beat.kill()
    wait_for_ticks(3)
    beats[2].stop()
    ids, last = [each.id for each in sent(broker)], progress()
    expected = [tick_id("app", "often", last - 0.25 * back) for back in range(-1, len(ids))]
    assert sorted(ids) in (sorted(expected[1:]), sorted(expected[:-1]))
    [row] = [each for each in command("recurring", "--json") if each["name"] == "often"]
    assert (row["task"], row["last_run"]) == ("tick", last)
    assert row["next_run"] > last
    assert not list(project.path.glob("celerybeat-schedule*"))


@pytest.mark.parametrize(("minutes_late", "made_up"), [(3, 1), (12, 0)])
def test_after_an_outage_one_recent_tick_is_made_up(disk_url, open_broker, minutes_late, made_up):
    broker, missed = open_broker(disk_url), time.gmtime(time.time() - 60 * minutes_late)
    broker.records.set(TABLE, "hourly", EntryProgress("tick", "", time.time() - 86400).to_text())
    with Celery(broker=disk_url, set_as_current=False) as app:
        app.conf.beat_schedule = {"hourly": {"task": "tick", "schedule": crontab(minute=missed.tm_min)}}
        for scheduler in [HermesScheduler(app), HermesScheduler(app)] * 3:
            scheduler.tick()
        close_pools(app)
    assert len(sent(broker)) == made_up


@each_backend("lines")
def test_an_entry_is_read_with_its_arguments_its_options_and_the_apps_time_zone(url, broker, cli):
    local = datetime.fromtimestamp(time.time() - 120, ZoneInfo("Asia/Kathmandu"))
    entry = {"task": "tick", "args": [1], "kwargs": {"n": 2}, "options": {"queue": "private"}}
    broker.records.set(TABLE, "daily", EntryProgress("tick", "", time.time() - 86400).to_text())
    with Celery(broker=url, set_as_current=False) as app:
        app.conf.timezone = "Asia/Kathmandu"
        app.conf.beat_schedule = {"daily": entry | {"schedule": crontab(local.minute, local.hour)}}
        HermesScheduler(app).tick()
        close_pools(app)
        last, following = re.findall(r"[\d-]+ [\d:]+ \w+ \((.*?)\)", cli(app, "recurring").out)[-2:]
    [stored] = broker.browser.scan("private", State.READY)
    assert broker.unpack(stored).message.payload == {"args": [1], "kwargs": {"n": 2}}
    assert last.endswith(" ago") and following.startswith("in 23h 5")


@pytest.mark.parametrize(
    "first_day", [datetime(2026, 3, 27, tzinfo=ZONE), datetime(2026, 10, 23, tzinfo=ZONE)]
)
@pytest.mark.parametrize("hour", [1, 2, 3])
def test_a_change_of_the_clocks_neither_repeats_nor_skips_a_daily_entry(first_day, hour):
    app = Celery(set_as_current=False)
    app.conf.timezone = ZONE.key
    ticks = itertools.islice(ticks_after(crontab(hour=hour, minute=30, app=app), first_day.timestamp()), 5)
    moments = [datetime.fromtimestamp(each, ZONE) for each in ticks]
    assert [each.day - first_day.day for each in moments] == [0, 1, 2, 3, 4]
    assert {(each.hour, each.minute) for each in moments[:2] + moments[3:]} == {(hour, 30)}


def test_the_scheduler_refuses_a_broker_that_cannot_share_ticks():
    with pytest.raises(SystemExit, match="cannot start"):
        HermesScheduler(Celery(broker="memory://", set_as_current=False))


def test_a_newcomer_skips_no_tick_that_a_live_scheduler_still_owes(disk_url, open_broker):
    broker = open_broker(disk_url)
    with Celery("app", broker=disk_url, set_as_current=False) as app:
        app.conf.beat_schedule = {"often": {"task": "tick", "schedule": 0.1}}
        live = HermesScheduler(app)
        live.tick()
        first = next(ticks_after(live.schedule["often"].schedule, progress_of(broker).done_until))
        time.sleep(0.5)  # As when the store is full, or another sender has died.
        for scheduler in [HermesScheduler(app), live] * 3:
            scheduler.tick()
        close_pools(app)
    assert tick_id("app", "often", first) in [each.id for each in sent(broker)]


@each_backend("lines")
@pytest.mark.parametrize("was_stored", [False, True])
def test_the_tick_of_a_scheduler_that_died_while_sending_it_is_queued_once(url, broker, was_stored):
    tick = float(int(time.time()) // 86400 * 86400)
    taken = EntryProgress("tick", "", tick - 86400, sending=tick, sending_until=time.time() - 1)
    broker.records.set(TABLE, "often", taken.to_text())
    with Celery("app", broker=url, set_as_current=False) as app:
        app.conf.beat_schedule = {"often": {"task": "tick", "schedule": 86400}}
        if was_stored:
            app.send_task("tick", task_id=tick_id("app", "often", tick))
        HermesScheduler(app).tick()
        close_pools(app)
    assert [each.id for each in sent(broker)] == [tick_id("app", "often", tick)]
    assert progress_of(broker).last_run == tick


def test_after_a_short_outage_one_tick_is_made_up_too(disk_url, open_broker):
    broker = open_broker(disk_url)
    broker.records.set(TABLE, "often", EntryProgress("tick", "", time.time() - 8).to_text())
    with Celery("app", broker=disk_url, set_as_current=False) as app:
        app.conf.beat_schedule = {"often": {"task": "tick", "schedule": 1}}
        scheduler, started = HermesScheduler(app), time.time()
        while progress_of(broker).done_until < started:
            time.sleep(min(scheduler.tick(), 0.1))
        close_pools(app)
    assert 1 <= len(sent(broker)) <= 2  # The late one, and the first that was on time.


def progress_of(broker):
    return EntryProgress.parse(broker.records.get(TABLE, "often"))
