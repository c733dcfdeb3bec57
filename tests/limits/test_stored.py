"""A store that was left by killed processes, in version 1 of each format of the limits."""

import json
import shutil
from pathlib import Path

from kombu_hermes import Message
from tests.store_fixtures import each_backend

VERSION_1 = Path(__file__).with_name("version1")
APP = """
@limited(Concurrency(1, key="{customer}"), Rate("1/s"), Unique(), name="sync")
def sync(customer, n):
    note(n)

@limited(Rate("2/m"), name="call")
def call():
    note("call")
"""


@each_backend(only=["disk", "redis"])
def test_version_1_opens_whole(request, project, write_app, backend, broker, run, command):
    if backend.name == "disk":
        shutil.copytree(VERSION_1 / "directory", request.getfixturevalue("directory"), dirs_exist_ok=True)
    else:
        for line in (VERSION_1 / "redis.jsonl").read_text().splitlines():
            request.getfixturevalue("redis_client").execute_command(*json.loads(line))
    write_app(APP)

    assert run("print(sync.delay('acme', 2).id)") == ["sync-2"]
    [limit] = command("limits", "--json")
    assert (limit["name"], limit["key"], limit["running"], limit["blocked"]) == ("sync", "acme", 1, 1)
    assert [each["name"] for each in command("recurring", "--json")] == ["nightly"]
    project.worker()

    assert [each for each in project.wait_for_notes(3) if each != "call"] == [1, 2]


@each_backend(only=["laravel"])
def test_version_1_of_a_place_in_line_is_read(project, write_app, broker):
    write_app('@limited(Concurrency(1), name="job")\ndef job(): note(1), gate("job")')
    broker.store.put("default", broker.pack("default", Message("job")))
    project.worker("-Q", "default", pool="threads")
    project.wait_for_notes(1)
    broker.records.set("places", "woken", "1710000000.5")
    broker.store.put("default", broker.pack("default", Message("job", id="woken")))
    [line] = project.wait_until(lambda: broker.store.lines.names("default"))
    assert broker.store.lines.first("default", line) == 1710000000.5
