import codecs
import json
import time

import pytest

from kombu_hermes import StoreError
from kombu_hermes.stores.base import Store
from kombu_hermes.stores.filesystem.store import FilesystemStore
from tests.store_fixtures import each_backend
from tests.support.waiting import wait_until


def messages(queues, state="ready", queue="normal"):
    return [queues.broker.unpack(each).message for each in queues.stored(state, queue)]


@each_backend("handlers")
def test_one_message_reaches_the_queue_of_its_priority(queues):
    sent = queues.run("emit", "report.export", '{"report": 7}', "--priority", 110, "--json").json
    [claim] = wait_until(lambda: queues.store.claim(["high"], 1, fresh=True))
    message = queues.broker.unpack(claim).message
    assert (message.id, message.type, message.payload) == (sent["id"], "report.export", {"report": 7})


def test_a_queue_can_be_named_but_not_misspelt(disk):
    disk.run("emit", "job", "--queue", "celery")
    disk.run("emit", "--file", "-", "--queue", "high", input='{"type": "a"}\n{"type": "b", "priority": 100}')
    assert [disk.counts_of(queue)[0] for queue in ("celery", "high", "normal")] == [1, 1, 1]
    assert "Did you mean 'high'?" in disk.run("emit", "job", "--queue", "hihg", status=1).err
    assert "not both" in disk.run("emit", "job", "--queue", "high", "--priority", 100, status=2).err


def test_a_message_can_be_put_off(disk):
    assert "(in 2h)" in disk.run("emit", "job", "--countdown", "2h", "--id", "a").out
    disk.run("emit", "job", "--eta", "2100-01-01T01:00:00+01:00", "--id", "b")
    disk.run("emit", "job", "--dry-run")
    due = {message.id: message.execute_at for message in messages(disk, "delayed")}
    assert due == {"a": pytest.approx(time.time() + 7200, abs=60), "b": 4102444800}
    assert disk.counts_of() == (0, 2, 0, 0)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(disk, tmp_path, newline, encoding):
    lines = ['{"type": "a", "payload": ["ž\u2028"]}', "", "  ", '\ufeff{"type": "b"}']
    (tmp_path / "in.jsonl").write_bytes(newline.join(lines).encode(encoding))
    assert disk.run("emit", "--file", tmp_path / "in.jsonl").out == "Sent 2 messages.\n"
    assert {message.type: message.payload for message in messages(disk)} == {"a": ["ž\u2028"], "b": None}


def test_a_lines_own_fields_override_the_options(disk):
    lines = """\
        {"type": "plain", "id": 7}
        {"type": "own", "priority": 100, "countdown": 0}
        {"type": "eta", "eta": "2100-01-01T00:00:00Z"}
        {"message": {"id": "php", "type": "envelope", "created": 5, "execute_at": 6, "retries": 2}}
    """
    disk.run("emit", "--file", "-", "--priority", 110, "--countdown", 60, input=lines)
    assert [message.type for message in messages(disk)] == ["own"]
    assert [(each.id, each.created, each.retries) for each in messages(disk, "ready", "high")] == [
        ("php", 5, 2)
    ]
    delayed = {message.type: message for message in messages(disk, "delayed", "high")}
    assert (delayed["plain"].id, delayed["eta"].execute_at) == ("7", 4102444800)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b'{"type": "a", "payload": {"password": "hunter2"', "not JSON"),
        (b'["hunter2"]', "Expected an object"),
        (b'{"payload": {}}', "type must be text"),
        (b'{"type": "a", "paylod": {}}', "Did you mean 'payload'?"),
        (b'{"type": "a", "payload": "hunter2"}', "must be a dict"),
        (b'{"message": {"id": "a", "type": "a", "created": 1, "payload": "hunter2"}}', "must be a dict"),
        (b'{"type": "a", "payload": [NaN]}', "NaN"),
        (b'{"type": "a", "payload": ["\xe9"]}', "not UTF-8"),
        (b'{"type": "a", "priority": 5}', "Unknown priority 5"),
        (b'{"type": "a", "priority": [100]}', "whole number"),
        (b'{"type": "a", "countdown": -1}', "Bad countdown"),
        (b'{"type": "a", "eta": true}', "Bad eta"),
        (b'{"type": "a", "eta": 1, "countdown": 1}', "not both"),
    ],
)
def test_one_bad_line_keeps_all_from_being_sent(disk, line, said):
    result = disk.run("emit", "--file", "-", input=b'{"type": "good"}\n\n' + line, status=1)
    assert result.err.startswith("Line 3: ")
    assert said in result.err
    assert "hunter2" not in result.err
    assert disk.counts_of() == (0, 0, 0, 0)


def test_what_is_not_json_lines_is_refused_quickly(cli, disk):
    assert len(disk.run("emit", "--file", "-", input="x\n" * 1000, status=1).err.splitlines()) == 11
    limited = disk.url + "&max_message_bytes=500"
    assert "Line 1 is longer" in cli(limited, "emit", "--file", "-", input="x" * 10_000, status=1).err
    assert "UTF-16" in disk.run("emit", "--file", "-", input=codecs.BOM_UTF16_LE + b"{", status=1).err


def test_a_failure_in_the_middle_says_where_to_go_on(disk, monkeypatch):
    put = FilesystemStore.put

    def put_until_full(store, queue, item):
        if item.type == "third":
            raise StoreError("The disk is full")
        put(store, queue, item)

    monkeypatch.setattr(FilesystemStore, "put", put_until_full)
    monkeypatch.setattr(FilesystemStore, "put_many", Store.put_many)
    lines = '{"type": "first"}\n\n{"type": "second"}\n{"type": "third"}\n'
    assert disk.run("emit", "--file", "-", "--dry-run", input=lines).out == "Would send 3 messages.\n"
    result = disk.run("emit", "--file", "-", input=lines, status=1)
    assert result.out == "Sent 2 of 3 messages. To go on, send the file from line 4.\n"
    assert (result.err, disk.counts_of()) == ("Error: The disk is full\n", (2, 0, 0, 0))


def test_lines_that_were_stored_after_a_refused_one_are_named(redis, redis_client):
    redis_client.set("high", "a key of another type")
    lines = "".join(f'{{"type": "a", "priority": {priority}}}\n' for priority in (100, 110, 100))
    assert redis.run("emit", "--file", "-", input=lines, status=1).out == (
        "Sent 2 of 3 messages. To go on, send the file from line 2.\n"
        "Leave out these lines, which were sent: 3.\n"
    )


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_that_was_partly_sent_says_where_to_go_on(redis, redis_client, indent):
    redis_client.set("high", "a key of another type")
    text = json.dumps([{"type": "a", "priority": each} for each in (100, 110, 100, 110)], indent=indent)
    unit, first, other = ("line", 6, 10) if indent else ("message", 2, 3)
    assert redis.run("emit", "--file", "-", input=text, status=1).out == (
        f"Sent 2 of 4 messages. To go on, send the file from {unit} {first}.\n"
        f"Leave out these {unit}s, which were sent: {other}.\n"
    )
    redis_client.delete("high")
    if indent:
        rest = "\n".join(text.splitlines()[first - 1 :])
        assert redis.run("emit", "--file", "-", input=rest).out == "Sent 3 messages.\n"


def test_a_file_of_several_batches_is_sent_whole(redis):
    lines = "".join(f'{{"type": "a", "payload": [{number}]}}\n' for number in range(2001))
    assert redis.run("emit", "--file", "-", "--json", input=lines).json["last_line"] == 2001
    assert sorted(each.payload[0] for each in messages(redis)) == list(range(2001))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_json_array_is_read_however_it_is_laid_out(disk, tmp_path, indent, encoding):
    payloads = [{"text": '}{"[\\' * size, "n": size} for size in (0, 1, 30_000, *range(2, 300))]
    entries = [{"type": "a", "payload": each} for each in payloads]
    (tmp_path / "in.json").write_text(json.dumps(entries, indent=indent), encoding, newline="\r\n")

    disk.run("emit", "--file", tmp_path / "in.json")

    assert sorted((each.payload for each in messages(disk)), key=str) == sorted(payloads, key=str)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('[{"type": "a"},\n {"type": "b"}', "Line 2: the file is cut short"),
        ('[{"type": "a"},\n {"type": "b}]', "Line 2: the file is cut short"),
        ('[{"type": "a"},\n\n 7]', "Line 3: Expected an object"),
        ('[\n{"type": "a"},\n{"typ": "b"}]', "Line 3: Unknown field"),
        ('{"type": "a", "priority": 100.5}', "whole number"),
        ('{"type": "a", "priority": true}', "whole number"),
    ],
)
def test_nothing_of_a_bad_array_is_sent(disk, text, error):
    assert error in disk.run("emit", "--file", "-", input=text, status=1).err
    assert disk.counts_of() == (0, 0, 0, 0)


def test_what_show_prints_can_be_sent_again(disk):
    lines = (
        '{"type": "a", "payload": [1], "priority": 110.0}\n{"type": "b", "priority": "100", "countdown": 60}'
    )
    disk.run("emit", "--file", "-", input=lines)
    disk.run("emit", "c", "--queue", "celery")

    disk.run("emit", "--file", "-", input=disk.run("show", "--json").out)

    assert [disk.counts_of(queue)[:2] for queue in ("high", "normal", "celery")] == [(2, 0), (0, 2), (2, 0)]
    assert [each.payload for each in messages(disk, queue="high")] == [[1], [1]]
    assert (
        "Use show --json"
        in disk.run("emit", "--file", "-", input=disk.run("list", "--json").out, status=1).err
    )
