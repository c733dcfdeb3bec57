"""What each page says, on each transport, and when the store is empty, full or down."""

import re
import threading
import time

import flask
import pytest
from celery import Celery
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from celery_hermes import Hermes
from celery_hermes.beat.progress import EntryProgress
from celery_hermes.limits.slots import Holder, SlotKey, SlotTable
from celery_hermes.monitoring.counters import CounterWriter
from celery_hermes.monitoring.registry import WorkerReport, write_report
from celery_hermes.web import create_app, scans
from celery_hermes.web.views import types
from kombu_hermes import Message
from kombu_hermes.stores.filesystem import files
from kombu_hermes.stores.values import Failure
from tests.store_fixtures import each_backend
from tests.store_fixtures.redis import RedisServer
from tests.support.project import close_pools
from tests.support.waiting import wait_until
from tests.web.conftest import BEARER, PAGES, TOKEN, Page


@each_backend()
def test_every_page_works_or_says_what_the_transport_cannot_do(queues, backend, visit):
    queues.put("one")
    visitor = visit(queues.app())
    pages = {url: visitor.get(url).text for url in PAGES}
    assert "normal" in pages["/"]
    assert ("cannot show a message without taking it" in pages["/messages"]) != backend.has("browser")
    assert ("cannot keep limits" in pages["/limits"]) != backend.has("lines")
    for url in ("/", "/workers", "/recurring", "/types"):
        assert ("no place for" in pages[url]) != backend.has("records"), url
    assert ("Pause" in pages["/"]) == backend.has("records")
    assert 'hermes_queue_messages{queue="normal",state="ready"}' in visitor.get("/metrics").html


def test_empty_pages_tell_a_newcomer_what_to_do_and_nothing_of_php(disk_url, directory, visit):
    directory.mkdir()
    visitor = visit(Celery(broker=disk_url, set_as_current=False))
    hints = [
        "add.delay",
        "Nothing has failed",
        "apply_async",
        "Start one with celery -A app worker",
        "Concurrency",
        "beat_schedule",
        "Define a task with",
    ]
    for url, hint in zip(PAGES, hints, strict=True):
        text = visitor.get(url).text
        assert hint in text and "PHP" not in text, url


def test_trouble_stands_out_on_the_overview_and_fails_the_probe(disk, visit):
    disk.put(queue="celery", age=3600)
    disk.put(failure="It broke")
    visitor = visit(disk.app())
    text = visitor.get("/").text
    assert "No worker is running" in text and "1 message has failed" in text
    response = visitor.client.get("/health", headers=BEARER)
    assert response.status_code == 503
    assert "workers" in {each["check"] for each in response.json if each["level"] == "problem"}


def test_the_overview_has_each_queues_counts_the_chart_and_the_doctors_advice(disk, visit):
    app, counters = disk.app(), CounterWriter(bool)

    @app.task(name="job", shared=False)
    def job(): ...

    disk.one_in_each_state()
    for _ in range(2):
        disk.put(delay=3600)
    counters.add(time.time(), {"job": {"done": 7, "failed": 5}})
    counters.write(disk.store.records)
    visitor = visit(app)
    page = visitor.get("/")
    assert re.search(r"normal priority 100 1 2m( \d+s)? 3 1 1 Pause", page.text), page.text
    assert "In the last hour, 7 done and 5 failed" in page.html
    assert "Start one: celery -A app worker" in page.text and "set task_acks_late = True" in page.text
    assert 'hermes_workers{state="idle"} 0' in visitor.get("/metrics").html


def test_a_message_has_its_times_retries_reason_and_result(disk, visit):
    app = disk.app()
    app.conf.result_backend = disk.url.partition("?")[0]
    app.backend.store_result("one", {"rows": 12, "token": "hunter2"}, "SUCCESS")
    message = Message("job", {"city": "Brno"}, "one", time.time() - 7200, retries=3)
    disk.store.put_failed("normal", disk.broker.pack("normal", message), Failure("OSError: full"))
    visitor = visit(app)
    text = visitor.get(visitor.get("/messages").link("job")).text
    for fact in ("Brno", "Created 2h", "Retries 3", "OSError: full", "Result SUCCESS", '"rows": 12'):
        assert fact in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *{"queue": "high", "state": "delayed", "type": "ma*", "id": "m2", "where": "user=7"}.items(),
        *{"older_than": "1h", "newer_than": "1h", "reason": "full", "failed_since": "5m"}.items(),
    ],
)
def test_a_filter_in_the_address_picks_what_the_commands_option_does(disk, visit, name, value):
    disk.put("m1", "high", "mail", {"user": 7}, age=7200)
    disk.put("m2", delay=3600)
    disk.put("m3", failure="OSError: full")
    listed = {row["id"] for row in disk.run("list", "--json", f"--{name.replace('_', '-')}", value).json}
    text = visit(disk.app()).get(f"/messages?{name}={value}").text
    assert 0 < len(listed) < 3 and set(re.findall(r"\bm\d\b", text)) == listed


def test_filters_stay_in_the_address_from_page_to_page(disk, visit):
    for number in range(60):
        disk.put(f"id-{number}", payload={"user": 7}, age=number)
    disk.put("other-user", payload={"user": 8})
    disk.put("other-type", type="mail", payload={"user": 7})
    visitor = visit(disk.app())
    first = visitor.get("/messages?type=j*&where=user%3D7&reason=")
    second = visitor.get(first.link("Older"))
    assert "60 messages" in first.text and "id-0 " in first.text
    assert (first.text.count(" id-"), second.text.count(" id-")) == (50, 10)
    assert "other-" not in first.text + second.text


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("/messages?typ=job", 400, "There is no filter 'typ'"),
        ("/messages?state=lost", 400, "The state must be"),
        ("/messages?older_than=soon", 400, "For older than"),
        ("/messages?page=-1", 400, "whole number"),
        ("/messages?queue=norml", 404, "Did you mean 'normal'?"),
        ("/messages/gone", 404, "This message was not found"),
        ("/?since=1y", 400, "since must be"),
        ("/discard?selection=1", 400, "No message was selected"),
    ],
)
def test_a_wrong_address_names_the_cause(disk, visit, url, status, cause):
    assert cause in visit(disk.app()).get(url, status).text


def test_an_unreadable_body_and_a_revoked_task_are_shown_as_such(disk, visit):
    disk.put_bytes(b"\xff not JSON")
    app = disk.app()
    app.control.revoke(app.send_task("later", countdown=3600).id)
    close_pools(app)
    visitor = visit(app)
    listing = visitor.get("/messages")
    hidden = visitor.get(listing.link("(unreadable)"))
    assert "\\xff not JSON" in visitor.get(hidden.link("Show the body")).text
    revoked = visitor.get(listing.link("later")).text
    assert "revoked" in listing.text and "It was revoked" in revoked and "Run it now" not in revoked


@pytest.mark.parametrize("last_file", ["/srv/shop/tasks.py", "/lib/celery_hermes/b.py"])
def test_the_workers_frames_are_folded_away_unless_there_are_no_others(disk, visit, last_file):
    frames = [f'  File "{file}", line 1, in f\n    f()\n' for file in ("/lib/celery/app/trace.py", last_file)]
    failure = Failure("KeyError: 1", f"Traceback (most recent call last):\n{''.join(frames)}KeyError: 1")
    disk.put()
    disk.store.fail(disk.store.claim(["normal"], 1, fresh=True)[0], failure)
    visitor = visit(disk.app())
    page = visitor.get(visitor.get("/failures").link("job"))
    shown = page.html.partition('id="traceback"')[2]
    assert "trace.py" in page.text and last_file in shown
    assert ("trace.py" in shown) == ("celery_hermes" in last_file)


def test_a_search_that_reached_its_bound_says_so(disk, visit, monkeypatch):
    for _ in range(5):
        disk.put()
    monkeypatch.setattr(scans, "MOST_LISTED", 3)
    monkeypatch.setattr(types, "_SAMPLE", 3)
    visitor = visit(disk.app())
    text = visitor.get("/messages").text
    assert "3+ messages" in text and "there may be more" in text
    assert "only the first 3 messages" in visitor.get("/types").text


def test_no_page_waits_for_a_slow_store(disk, visit, monkeypatch):
    disk.put(failure="It broke")
    visitor, may_answer, read_message = visit(disk.app()), threading.Event(), files.read_message
    monkeypatch.setattr("celery_hermes.web.dashboard._PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(files, "read_message", lambda *args: may_answer.wait(60) and read_message(*args))
    for url, note in (("/failures", "Reading the store"), ("/messages", "Reading"), ("/replay", "Counting")):
        page = visitor.peek(url)
        assert note in page.text and not page.is_finished
    may_answer.set()
    wait_until(lambda: "1 message in 1 group" in visitor.peek("/failures").text)


def test_a_store_that_is_down_is_named_without_its_password_until_it_is_back(tmp_path, visit):
    with RedisServer(tmp_path, "--requirepass", "hunter2") as server:
        visitor = visit(Celery(broker=server.url().replace("//", "//:hunter2@"), set_as_current=False))
        assert "hunter2" not in visitor.get("/").html
        server.kill()
        for url in PAGES:
            page = visitor.get(url, 503)
            assert "The store cannot be used" in page.text and "hunter2" not in page.html
        for url in ("/metrics", "/health"):
            assert "hunter2" not in visitor.get(url, 503).html
        visitor.post("/queues/pause?queue=celery", status=503)
        server.start()
        visitor.get("/")


def test_types_tell_what_python_handles_from_what_php_gets(disk, visit):
    app = disk.app()
    Hermes(app, forward_to="php").handler("ours")(lambda message: None)
    disk.put(type="theirs")
    text = visit(app).get("/types").text
    assert "ours Python 0" in text and "theirs PHP 1" in text


def test_types_give_the_shares_of_a_migration(disk, visit):
    app, counters = disk.app(), CounterWriter(bool)
    hermes = Hermes(app, forward_to="php")
    hermes.handler("ours")(print)
    hermes.handler("trial", shadow=True)(print)
    counts = {"ours": {"done": 5}, "trial": {"forwarded": 3, "shadow_done": 3}, "theirs": {"forwarded": 2}}
    counters.add(time.time(), counts)
    counters.write(disk.store.records)
    text = visit(app).get("/types").text
    assert "Python handled 50% in the last hour 5 in Python 3 in PHP, shadowed 2 in PHP alone" in text
    for row in ("ours Python 0 5 0 0 0 0", "trial PHP, shadowed 0 0 0 0 3 3", "theirs PHP 0 0 0 0 2 0"):
        assert row in text


def test_ids_keys_queues_and_names_stay_text(disk, visit):
    markup, records, now = '"><b id=planted>', disk.store.records, time.time()
    disk.put(markup, markup, failure="It broke")
    disk.put(markup, markup)
    [claim] = disk.store.claim([markup], 1, fresh=True)
    holder = Holder(markup, disk.store.lines.mark(claim), markup, markup, now)
    SlotTable(records, disk.store.lines).take(
        SlotKey("a" * 32, markup, markup, 1, ""), holder, now, checks_holders=False
    )
    task = {"id": markup, "type": markup, "queue": markup, "since": now}
    write_report(records, "key", WorkerReport(markup, 1, [markup], 1, 1, [task], now, now, False, False, now))
    records.set("recurring", markup, EntryProgress(markup, markup, now, now - 7200, now + 3700).to_text())
    visitor = visit(disk.app())
    message = visitor.get("/messages?state=failed").link("job")
    for url in [*(each for each in PAGES if each != "/types"), message, "/discard"]:
        page = visitor.get(url)
        assert markup in page.text and "<b id=planted" not in page.html, url
    assert re.search(r"2h.* ago .*in 1h", visitor.get("/recurring").text)


def test_it_can_be_mounted_under_a_prefix(disk):
    disk.put(failure="It broke")
    host = flask.Flask("host")
    host.wsgi_app = DispatcherMiddleware(host.wsgi_app, {"/ops/queues": create_app(disk.app(), token=TOKEN)})
    client = host.test_client()
    assert client.get("/ops/queues/", query_string={"token": TOKEN}).location == "/ops/queues/"
    assert client.get_cookie("hermes_session", path="/ops/queues")
    for url in PAGES:
        page = Page(client.get(f"/ops/queues{url}"))
        assert page.status == 200 and page.html.count('="/') == page.html.count('="/ops/queues/') > 0
