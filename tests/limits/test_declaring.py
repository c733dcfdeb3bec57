import pytest
from celery import Celery

from celery_hermes import Concurrency, Hermes, LimitedTask, Rate, Unique
from celery_hermes.limits import keys
from celery_hermes.limits.declared import DeclaredLimits
from kombu_hermes import ConfigurationError, SerializeError
from tests.store_fixtures import each_backend


def seven():
    return 7


@pytest.fixture
def app(disk_url):
    with Celery(broker=disk_url, set_as_current=False) as app:
        yield app


@pytest.mark.parametrize(
    "make",
    [
        lambda: Concurrency(0),
        lambda: Concurrency(True),
        lambda: Concurrency(1, key="{"),
        lambda: Concurrency(1, key=3),
        lambda: Rate("10/d"),
        lambda: Rate("0/s"),
        lambda: Rate("fast"),
        lambda: Rate("1/s", name=""),
        lambda: Unique(until="never"),
    ],
)
def test_a_limit_that_means_nothing_is_refused(make):
    with pytest.raises(ConfigurationError):
        make()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"base": None}, "base=LimitedTask"),
        ({"acks_late": False}, "needs acks_late"),
        ({"limits": [Unique(), Unique()]}, "only one Unique"),
        ({"limits": [Unique(), "10/s"]}, "must be a Concurrency"),
        ({"limits": [Concurrency(1, name="x"), Concurrency(2, name="x")]}, "disagree"),
    ],
)
def test_a_task_whose_limits_cannot_hold_is_refused(app, options, advice):
    app.task(shared=False, **{"base": LimitedTask, "limits": [Concurrency(1)], **options})(seven)
    with pytest.raises(ConfigurationError, match=advice):
        DeclaredLimits(app)


def test_protocol_1_is_refused_where_it_hides_the_tasks_name(app):
    app.conf.task_protocol = 1
    app.task(shared=False, base=LimitedTask, limits=[Concurrency(1)], serializer="pickle")(seven)
    with pytest.raises(ConfigurationError, match="task_protocol 2"):
        DeclaredLimits(app)


@pytest.mark.parametrize(
    ("base", "cause"),
    [("LimitedTask", "which memory:// cannot keep"), (None, "so it needs base=LimitedTask")],
)
def test_a_worker_on_another_transport_or_without_the_base_class_refuses_to_start(project, base, cause):
    source = f"""
        from celery_hermes import LimitedTask, Rate

        @app.task(name="t", base={base}, limits=[Rate(1)])
        def t(): ...
    """
    project.write_app(source, "memory://")
    done = project.celery("-A", "app", "worker", "-P", "solo")
    assert done.returncode == 1
    assert f"'t' has limits, {cause}" in done.stderr


@each_backend(only=("sqs", "amqp", "kafka"), quick=("sqs",))
def test_a_handlers_limits_are_refused_where_our_store_has_no_lines(app, url):
    app.conf.broker_url = url
    Hermes(app).handler("t", limits=[Concurrency(1)])(print)
    with pytest.raises(ConfigurationError, match=r"hermes-\w+:// cannot keep"):
        DeclaredLimits(app)


def test_limits_do_nothing_in_eager_mode(app):
    app.conf.update(task_always_eager=True, broker_url="memory://")
    limits = [Concurrency(1), Rate("1/h"), Unique()]
    task = app.task(shared=False, base=LimitedTask, limits=limits)(seven)
    assert [task.delay().get(), task.delay().get()] == [7, 7]
    hermes, seen = Hermes(app), []
    hermes.handler("t", limits=limits)(seen.append)
    assert hermes.emit("t").id != hermes.emit("t").id and len(seen) == 2


def test_a_unique_key_that_cannot_be_computed_is_the_senders_error(app):
    task = app.task(shared=False, base=LimitedTask, limits=[Unique(key="{report}")])(seven)
    with pytest.raises(SerializeError, match="KeyError: 'report'"):
        task.delay()


@pytest.mark.parametrize("key", [None, "{customer}:{plan}", lambda plan, customer: (customer, plan)])
def test_every_way_of_writing_one_call_gives_one_key(app, key):
    @app.task(shared=False)
    def task(customer, plan="free"): ...

    calls = [([1], {}), ([1, "free"], {}), ([], {"plan": "free", "customer": 1}), ([2], {})]
    found = [keys.key_of(Unique(key=key), lambda call=call: keys.of_call(task, *call)) for call in calls]
    assert found[0] == found[1] == found[2] != found[3]


@pytest.mark.parametrize("key", [lambda tenant: tenant, lambda tenant, plan="free": f"{tenant} {plan}"])
def test_a_key_function_never_gets_the_whole_payload_for_a_name_that_is_missing(key):
    def key_for(payload):
        return keys.key_of(Concurrency(1, key=key), lambda: keys.of_payload(payload))

    assert key_for({"tenant": "acme", "n": 1}) == key_for({"tenant": "acme", "n": 2})
    with pytest.raises(SerializeError, match="KeyError: 'tenant'"):
        key_for({"password": "hunter2"})


@pytest.mark.parametrize("key", [lambda payload: payload["user"]["id"], lambda body: body["user"]["id"]])
def test_a_key_function_may_look_into_the_whole_payload(key):
    assert keys.key_of(Concurrency(1, key=key), lambda: keys.of_payload({"user": {"id": "7"}})) == "7"


def test_blocked_messages_are_judged_again_when_a_key_function_changes_or_a_handler_becomes_a_shadow(app):
    hermes = Hermes(app, forward_to="php")

    def rule(key, **options):
        hermes.unregister()
        hermes.handler("t", limits=[Concurrency(1, key=key)], **options)(print)
        return DeclaredLimits(app).concurrency["t"]

    first = rule(lambda customer: customer)
    assert first != rule(lambda order: order)
    assert rule("{customer}") == rule("{customer}") != rule("{customer}", shadow=True)
