"""``Hermes(app)`` without a worker."""

import logging
from datetime import timedelta

import pytest
from celery import Celery

from celery_hermes import HandlerFailed, Hermes, Unique
from celery_hermes.handlers import hermes_backoff
from kombu_hermes import BufferedEmitter, ConfigurationError, Message, SerializeError, UnknownPriority


@pytest.fixture
def app():
    with Celery(set_as_current=False) as app:
        yield app


@pytest.fixture
def hermes(app):
    app.conf.update(task_always_eager=True, task_eager_propagates=True)
    return Hermes(app)


def test_settings_may_come_after_the_extension(app, disk_url, directory, caplog):
    hermes = Hermes(app)
    hermes.handler("job")(print)
    assert not app.configured

    app.config_from_object({"broker_url": disk_url, "broker_transport_options": {"priorities": {"7": "low"}}})
    with caplog.at_level(logging.INFO):
        sent = hermes.emit("job", {"password": "hunter2"}, priority=7)

    assert len(list((directory / "low" / "new").iterdir())) == 1
    [record] = caplog.records
    assert (record.hermes_event, record.hermes_id, record.hermes_type) == ("emit", sent.id, "job")
    assert (record.hermes_priority, record.hermes_retries) == (7, 0)
    assert "hunter2" not in str(vars(record))


def test_a_handler_stays_an_ordinary_function(hermes):
    def export(message):
        return message.payload

    assert hermes.handler("job", time_limit=5)(export) is export
    assert hermes.app.tasks["job"].time_limit == 5


def test_eager_handlers_all_run_and_retry_at_once(hermes):
    seen = []

    @hermes.handler("job", max_retries=2, retry_delay=timedelta(hours=1))
    def fails(message):
        seen.append(("fails", message.retries, message.payload.pop()))
        raise ValueError("no")

    hermes.handler("job")(lambda message: seen.append(message))
    sent = Message("job", [1])

    with pytest.raises(ValueError, match="no"):
        hermes.send(sent)

    assert seen == [("fails", 0, 1), ("fails", 1, 1), ("fails", 2, 1), sent]


def test_eager_mode_meets_the_errors_of_production(hermes):
    hermes.handler("job")(lambda message: False)
    with pytest.raises(HandlerFailed):
        hermes.emit("job")
    with pytest.raises(UnknownPriority):
        hermes.emit("job", priority=999)
    with pytest.raises(SerializeError):
        hermes.emit("job", {"n": float("nan")})


def test_eager_tasks_and_handlers_take_each_others_calls(hermes):
    seen = []

    @hermes.app.task(name="plain", shared=False)
    def plain(to):
        seen.append(to)

    hermes.handler("job")(lambda message: message.payload)

    with BufferedEmitter(hermes) as buffer:
        buffer.emit("plain", {"to": "a"})
        assert seen == []

    assert seen == ["a"]
    assert hermes.app.tasks["job"].delay(n=1).get() == {"n": 1}


def test_a_buffer_stores_its_messages_together_unless_one_is_unique(app, redis_url, redis_client):
    app.conf.broker_url = redis_url
    hermes = Hermes(app)
    hermes.handler("once", limits=[Unique()])(print)
    with BufferedEmitter(hermes) as buffer:
        for _ in range(20):
            buffer.emit("job")
        redis_client.config_resetstat()
    assert redis_client.info("commandstats")["cmdstat_sadd"]["calls"] < 5
    with buffer:
        buffer.emit("once"), buffer.emit("once")
    assert redis_client.scard("hermes") == 21
    hermes.brokers.close()


def test_handlers_can_be_unregistered(hermes):
    first, second = [], []
    for type in ("a", "b", "c"):
        hermes.handler(type)(first.append)
    hermes.handler("a")(second.append)

    hermes.unregister("a", first.append)
    hermes.emit("a")
    assert (len(first), len(second)) == (0, 1)
    hermes.unregister("b")
    assert [hermes.handles(type) for type in "abc"] == [True, False, True]
    hermes.unregister()
    assert [hermes.handles(type) for type in "abc"] == [False, False, False]


@pytest.mark.parametrize("retries", [0, 1, 24])
def test_the_default_backoff_is_that_of_hermes(retries):
    possible = {retries**4 + 15 + step * (retries + 1) for step in range(1, 31)}
    assert {hermes_backoff(retries) for _ in range(3000)} == possible


def never_iterated(message):
    yield


def test_a_wrapped_handler_whose_code_never_ran_has_failed(hermes):
    hermes.handler("job")(lambda message: never_iterated(message))
    with pytest.raises(HandlerFailed, match="has not run"):
        hermes.emit("job")


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda hermes: hermes.handler(print), "Name the type"),
        (lambda hermes: hermes.handler("job")(never_iterated), "would never run"),
        (lambda hermes: hermes.handler("job", max_retries=-1)(print), "max_retries"),
        (lambda hermes: hermes.handler("job", retry_delay="soon")(print), "retry_delay"),
        (lambda hermes: hermes.handler("job", autoretry_for=[OSError])(print), "autoretry_for"),
        (lambda hermes: hermes.handler("job", time_limit=2)(print), "disagree on time_limit"),
        (lambda hermes: hermes.handler("job", retry_backoff=True)(print), "retry_backoff"),
        (lambda hermes: hermes.handler("job", can_retry=OSError)(print), "can_retry"),
        (lambda hermes: hermes.handler("job", can_retry=(OSError,))(print), "can_retry"),
        (lambda hermes: Hermes(Hermes(Celery(set_as_current=False), forward_to="php").app), "already"),
        (lambda hermes: hermes.emit("for.php"), "needs a broker URL"),
        (lambda hermes: Hermes(hermes.app), "already"),
        (lambda hermes: Hermes(Celery(set_as_current=False), max_items=-1), "max_items"),
        (lambda hermes: Hermes(Celery(set_as_current=False), forward_to=["php"]), "forward_to"),
    ],
)
def test_a_mistake_is_named(hermes, mistake, complaint):
    hermes.handler("job", time_limit=1)(print)
    with pytest.raises(ConfigurationError, match=complaint):
        mistake(hermes)
