from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import states
from celery.app.task import Context
from celery.canvas import Signature
from celery.exceptions import ChordError

from tests.support.waiting import wait_until


def part_returns(app, index, value=None, state=states.SUCCESS):
    body = app.signature("body", task_id="body-id")
    request = Context(id=f"part-{index}", group="g", group_index=index, chord=body)
    app.backend.on_chord_part_return(request, state, index if value is None else value)


def bodies_sent(app):
    with app.connection() as connection:
        channel = connection.default_channel
        return [each.payload[0][0] for each in iter(lambda: channel.basic_get("celery", no_ack=True), None)]


@pytest.mark.smoke
def test_parts_that_race_and_repeat_send_one_body_in_order(app):
    app.backend.set_chord_size("g", 40)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda index: part_returns(app, index // 2), reversed(range(80))))
    assert bodies_sent(app) == [list(range(40))]


def test_a_part_that_ran_twice_counts_once_and_a_finished_chord_leaves_nothing(app, stored):
    part_returns(app, 0)  # Celery gives the size only before the last part.
    app.backend.set_chord_size("g", 2)
    part_returns(app, 0)
    assert bodies_sent(app) == []
    part_returns(app, 1)
    assert (bodies_sent(app), stored()) == ([[0, 1]], [])


def test_an_added_part_is_waited_for(app):
    app.backend.set_chord_size("g", 1)
    app.backend.add_to_chord("g", None)
    part_returns(app, 0)
    assert bodies_sent(app) == []
    part_returns(app, None, "added")
    assert bodies_sent(app) == [[0, "added"]]


def test_a_last_part_that_dies_before_sending_the_body_sends_it_when_redelivered(app, monkeypatch):
    def die(*_):
        raise SystemExit

    app.backend.set_chord_size("g", 1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Signature, "delay", die)
        part_returns(app, 0)
    part_returns(app, 0)
    assert bodies_sent(app) == [[0]]


def test_a_failed_part_fails_the_body(app):
    app.backend.set_chord_size("g", 2)
    part_returns(app, 0, KeyError("x"), states.FAILURE)
    part_returns(app, 1)
    with pytest.raises(ChordError, match="Dependency part-0 raised KeyError"):
        app.AsyncResult("body-id").get(timeout=0)
    assert bodies_sent(app) == []


def test_an_abandoned_chord_expires_and_a_live_one_stays(make_app, stored):
    app = make_app(result_expires=0.01)
    app.backend.set_chord_size("g", 2)
    part_returns(app, 0)
    make_app().backend.set_chord_size("live", 2)
    wait_until(lambda: app.backend.cleanup() or len(stored()) == 1)
    assert stored()[0].read_bytes().endswith(b"\n2")


def test_version_1_opens(app, directory):
    chord = directory / ".kombu/results/bf/bf1306b69c51cd835b24b6c95e2bcccf.chord"
    chord.mkdir(parents=True)
    (chord / "size").write_bytes(b"hermes-result 1 inf\n1")
    (chord / ".added").write_bytes(b".")
    (chord / ".returned").write_bytes(b".")
    (chord / f"part-{'0' * 32}").write_bytes(b'hermes-result 1 inf\n[0, "old", "SUCCESS", "kept"]')
    part_returns(app, 1)
    assert bodies_sent(app) == [["kept", 1]]
