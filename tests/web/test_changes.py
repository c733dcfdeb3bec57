"""Replays and discards: the count, the confirmation and the progress."""

import dataclasses
import threading

import pytest

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import AT_REST, Filter
from celery_hermes.operations.messages import key_of
from celery_hermes.operations.move import plan_move
from celery_hermes.web.changes import Action, RequestedChange
from kombu_hermes import Message, StoreUnavailable
from kombu_hermes.stores.filesystem.browser import FileBrowser
from kombu_hermes.stores.values import Failure
from tests.store_fixtures import each_backend
from tests.support.waiting import wait_until


@each_backend("browser", "handlers")
def test_a_group_is_replayed_and_another_discarded(queues, visit, caplog):
    for id, reason in (("a", "KeyError: 1"), ("b", "KeyError: 2"), ("c", "OSError: full")):
        queues.put(id, type=reason[:3], failure=reason)
    visitor = visit(queues.app())
    failures = visitor.get("/failures")
    assert "3 messages in 2 groups" in failures.text
    question = visitor.get(visitor.get(failures.link("Key")).link("Replay all"))
    assert "Replay 2 messages?" in question.text and queues.counts_of() == (0, 0, 0, 3)
    assert "Replayed 2 messages" in visitor.confirm(question).text
    visitor.confirm(visitor.get(visitor.get("/failures").link("Discard all")))
    assert (queues.ids("ready"), queues.ids("failed")) == (["a", "b"], [])
    assert "replay of up to 2" in caplog.text and "(state=failed) ended, with 1 done" in caplog.text


def test_what_came_after_the_count_is_spared_and_a_second_press_does_nothing(disk, visit):
    disk.put("counted", failure="It broke")
    visitor = visit(disk.app())
    question = visitor.get("/discard?state=failed")
    disk.put("later", failure="It broke", age=60)
    for _ in range(2):
        assert "Discarded 1 message" in visitor.confirm(question).text
    assert disk.ids("failed") == ["later"]


def test_a_delayed_message_is_run_now_or_cancelled_and_its_namesake_stays(disk, visit):
    for type in ("run", "cancel", "stay"):
        disk.put("one id", type=type, delay=3600)
    visitor = visit(disk.app())
    for type, button in (("run", "Run it now"), ("cancel", "Cancel it")):
        visitor.confirm(visitor.get(visitor.get(visitor.get("/messages").link(type)).link(button)))
    rows = disk.run("list", "--json").json
    assert {row["type"]: row["state"] for row in rows} == {"run": "ready", "stay": "delayed"}


def test_a_replay_can_reset_retries(disk, visit):
    item = disk.broker.pack("normal", dataclasses.replace(Message("job"), retries=3))
    disk.store.put_failed("normal", item, Failure("It broke"))
    visitor = visit(disk.app())
    visitor.confirm(visitor.get("/replay"), reset_retries="1")
    assert [(row["state"], row["retries"]) for row in disk.run("list", "--json").json] == [("ready", 0)]


@pytest.mark.parametrize("ending", ["stopped", "outage"])
def test_a_long_change_shows_its_progress_and_says_where_it_ended(disk, visit, monkeypatch, ending):
    for _ in range(5):
        disk.put(failure="It broke")
    visitor, may_go_on, revive = visit(disk.app()), threading.Event(), FileBrowser.revive

    def revive_slowly(*args):
        if disk.counts_of()[0] == 2 and may_go_on.wait(60) and ending == "outage":
            raise StoreUnavailable("The disk has gone")
        return revive(*args)

    action, fields = visitor.get("/replay").form()
    monkeypatch.setattr(FileBrowser, "revive", revive_slowly)
    monkeypatch.setattr("celery_hermes.web.dashboard._PATIENCE_SECONDS", 0.01)
    visitor.post(action, fields)
    progress = f"/changes/{fields['id']}"
    wait_until(lambda: "2 of 5 done" in visitor.peek(progress).text)
    assert "Replay under way: 2 of 5" in visitor.peek("/workers").text
    if ending == "stopped":
        visitor.post(f"{progress}/stop")
    may_go_on.set()
    done, cause = (3, "It was stopped") if ending == "stopped" else (2, "The disk has gone")
    text = visitor.get(progress).text
    assert f"Replayed {done} of 5" in text and cause in text
    assert disk.counts_of() == (done, 0, 0, 5 - done)


def test_a_selection_takes_as_many_twins_as_were_ticked(disk, visit):
    twin = disk.broker.pack("normal", Message("twin"))
    for _ in range(2):
        disk.store.put("normal", twin)
    disk.put("other")
    first, _, other = map(key_of, disk.stored("ready"))
    visitor = visit(disk.app())
    visitor.confirm(visitor.get(f"/discard?selection=1&key={first}&key={other}"))
    assert [each.body for each in disk.stored("ready")] == [twin.body]
    disk.store.put("normal", twin)
    visitor.confirm(visitor.get(f"/discard?selection=1&key={first}&key={first}"))
    assert disk.stored("ready") == []


def test_a_change_that_is_stopped_within_a_batch_reports_all_of_that_batch(disk):
    for _ in range(3):
        disk.put()
    move = Action(
        "Move", "Moved", [], lambda deployment, wanted, _: plan_move(deployment, wanted, "high", None)
    )
    change, reported = RequestedChange("id", move, Filter(["normal"], AT_REST), False, "", ""), 0
    with Deployment(disk.app()) as deployment:
        for _ in change.steps(deployment):
            change.is_stopped, reported = True, reported + 1
    assert reported == disk.counts_of("high")[0] == 3


@each_backend(only={"sqs"})
def test_failures_that_cannot_be_read_can_still_be_replayed(queues, visit):
    queues.put(failure="It broke")
    visitor = visit(queues.app())
    visitor.confirm(visitor.get(visitor.get("/failures").link("Replay all")))
    assert queues.counts_of() == (1, 0, 0, 0)
