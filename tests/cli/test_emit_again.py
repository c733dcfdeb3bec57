"""What ``show --json`` prints, and what a queue's files hold, is sent again as it was."""

import json
from datetime import datetime

import pytest
from celery import chain

TASKS = """
    @app.task(name="echo", bind=True)
    def echo(self, *args, **kwargs):
        note([self.request.delivery_info["priority"], repr(args), kwargs])
        return "result"
"""


def test_a_task_keeps_its_arguments_its_priority_and_its_canvas(disk, project):
    project.write_app(TASKS, disk.url, accept_content=["json", "pickle"])
    app = project.client()
    app.send_task("echo", [1], {"b": 2}, priority=9)
    app.send_task("echo", [{3}], serializer="pickle", priority=8)
    app.send_task("echo", [datetime(2030, 1, 31)], priority=7)
    chain(app.signature("echo", priority=6), app.signature("echo"), app=app).delay()
    shown = disk.run("show", "--json").out
    assert app.control.purge() == 4

    disk.run("emit", "--file", "-", input=shown)
    project.worker()

    assert project.wait_for_notes(5) == [
        [9, "(1,)", {"b": 2}],
        [8, "({3},)", {}],
        [7, "(datetime.datetime(2030, 1, 31, 0, 0),)", {}],
        [6, "()", {}],
        [0, "('result',)", {}],
    ]


def test_a_change_that_would_be_ignored_is_refused_and_so_is_a_revoked_task(disk, project):
    project.write_app("", disk.url)
    app = project.client()
    app.send_task("echo", [(1,)], serializer="pickle", queue="normal")
    [pickled] = disk.run("show", "--json").json
    app.control.revoke(app.send_task("echo", countdown=100).id)
    [revoked] = disk.run("show", "--json", "--state", "delayed").json

    disk.run("emit", "--file", "-", input=json.dumps(pickled))
    for entry, said in ((pickled | {"payload": [2]}, "payload was changed"), (revoked, "was revoked")):
        assert said in disk.run("emit", "--file", "-", input=json.dumps(entry), status=1).err
    assert disk.counts_of() == (2, 0, 0, 0)


def test_a_queues_files_can_be_joined_with_cat(disk, project, directory):
    project.write_app("", disk.url)
    for number in range(2):
        project.client().send_task("echo", [number], {"b": 2}, queue="high")
    joined = b"".join(path.read_bytes() for path in directory.glob("high/new/*"))

    disk.run("emit", "--file", "-", input=joined)

    assert [each["kombu"]["shape"] for each in disk.run("show", "--json", "-Q", "normal").json] == [
        "both"
    ] * 2


@pytest.mark.parametrize(
    "text",
    [
        '{"type": "a", "id": 1},\n{"type": "a", "id": 2},\n',
        '{"type": "a",\n "id": 1}\n{"type": "a", "id": 2}',
        '[{"type": "a", "id": 1.0, "priority": "", "eta": ""}, {"type": "a", "id": 2, "countdown": ""}]',
    ],
)
def test_a_file_may_be_laid_out_by_hand_or_come_from_a_spreadsheet(disk, text):
    disk.run("emit", "--file", "-", input=text)
    assert disk.ids("ready") == ["1", "2"]
