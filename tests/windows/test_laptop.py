"""What differs on Windows. ``tox -e wine`` runs these tests on a Windows Python."""

import http.cookiejar
import importlib
import json
import pkgutil
import re
import select
import sys
import threading
import urllib.request

import pytest
from celery import chord

import celery_hermes
import kombu_hermes
from kombu_hermes.stores.filesystem.options import root_of
from kombu_hermes.stores.values import Counts
from tests.stores.filesystem.helpers import numbers, put, take
from tests.support.waiting import wait_until

only_windows = pytest.mark.skipif(sys.platform != "win32", reason="other suites cover this elsewhere")

APP = """
from celery_hermes import Concurrency, LimitedTask, Unique

@app.task(name="sync", base=LimitedTask, limits=[Concurrency(1), Unique()])
def sync(number):
    note(["start", number])
    gate("go")
    note(["end", number])
    return number

@app.task(name="total")
def total(numbers):
    return sum(numbers)

@app.task(name="broken")
def broken():
    raise ValueError("żółć")
"""


@only_windows
def test_every_module_imports():
    # Unix users do not exist there, pydantic needs a DLL that Wine 8 lacks, and the others are not installed.
    left_out = re.compile(r"checks\.permissions|payloads\.model|kafka|sqs|django")
    for package in (kombu_hermes, celery_hermes):
        for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
            if not left_out.search(module.name):
                importlib.import_module(module.name)


@only_windows
@pytest.mark.parametrize("path", ["/C:/my%20queues", "C:/my queues", "C:\\my queues", "/C:\\my queues\\"])
def test_a_url_may_have_a_drive_letter(path):
    assert root_of(f"hermes://{path}") == "C:/my queues"


def test_names_that_windows_would_confuse_are_separate_queues(open_broker, disk_url):
    broker, queues = open_broker(disk_url), ["mail", "Mail", "mail.", "nul", "COM1.x", "a:b", "a\\b"]
    for number, queue in enumerate(queues):
        put(broker, queue, number)
    assert broker.store.queues() == sorted(queues)
    assert [numbers(broker, take(broker, queue)) for queue in queues] == [[each] for each in range(7)]


@pytest.mark.parametrize("step", ["claim", "ack"])
def test_a_file_that_another_program_has_open_for_a_moment_is_waited_for(
    open_broker, disk_url, directory, step
):
    broker = open_broker(disk_url)
    put(broker, "mail")
    claims = take(broker, "mail") if step == "ack" else []
    [path] = directory.glob("mail/*/*.json")
    with path.open("rb") as reader:
        (closer := threading.Timer(0.2, reader.close)).start()
        [claim] = claims or take(broker, "mail")
        broker.store.ack(claim)
        closer.join()
    assert broker.store.counts("mail") == Counts()


def test_a_command_escapes_what_the_encoding_of_its_pipe_lacks(project, open_broker, disk_url, monkeypatch):
    put(open_broker(disk_url), "mail-ż")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    done = project.celery("-b", disk_url, "hermes", "list")
    assert done.returncode == 0, done.stderr
    assert "mail-\\u017c" in done.stdout


def test_a_new_message_wakes_a_consumer(open_broker, disk_url):
    """The queue is made after the root is first watched, since Wine reports no others."""
    broker, sender = open_broker(disk_url, polling_interval=60), open_broker(disk_url)
    broker.store.watch("first")
    broker.store.watch("mail")

    def is_woken():
        put(sender, "mail", 7)
        return select.select([broker.store.fileno()], [], [], 1)[0]

    assert broker.store.claim(["mail"], 1) == []
    wait_until(is_woken)
    broker.store.refresh()
    assert numbers(broker, broker.store.claim(["mail"], 1)) == [7]


@only_windows
def test_an_app_with_limits_and_results_outlives_a_killed_worker(project, open_broker, disk_url):
    def command(*args):
        done = project.celery("-A", "app", "hermes", *args)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in args else done.stdout

    project.write_app(APP, disk_url, result_backend=disk_url)
    client, store = project.client(), open_broker(disk_url).store
    first = project.worker(pool="threads")
    parts = [client.signature("sync", [number]) for number in (1, 2, 3)]
    result = chord(parts, client.signature("total"), app=client).delay()
    project.wait_until(lambda: store.counts("celery").blocked == 2)
    assert [(row["running"], row["blocked"]) for row in command("limits", "--json") if row["blocked"]] == [
        (1, 2)
    ]

    first.kill()
    second = project.worker(pool="threads")
    project.wait_for_notes(2)  # Far sooner than visibility_timeout.
    project.open_gate("go")
    assert result.get(timeout=60) == 6
    assert [step for step, _ in project.notes()] == ["start", *["start", "end"] * 3]

    with pytest.raises(ValueError, match="żółć"):
        client.send_task("broken").get(timeout=60)
    assert client.control.ping([second.name], timeout=20)
    assert "celery" in command("status")
    assert "ok" in command("doctor").split()
    client.control.shutdown()
    assert second.wait(60) == 0


@only_windows
def test_the_dashboard_serves(project, open_broker, disk_url):
    put(open_broker(disk_url), "żółć-mail")
    server = project.start(sys.executable, "-m", "celery", "-b", disk_url, "hermes", "web", "--port=0")
    link = server.wait_for(lambda: re.search(r"http://\S+token=\S+", server.log))[0]
    cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies).open(link, timeout=60) as page:
        assert "żółć-mail" in page.read().decode()
