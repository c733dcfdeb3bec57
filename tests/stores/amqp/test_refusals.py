"""What RabbitMQ will always refuse either is avoided, or stops the program with its cause."""

import kombu
import pytest

from kombu_hermes import Emitter, StoreError, StoreUnavailable

pytestmark = pytest.mark.xdist_group("rabbitmq")

APP = """
@app.task(name="add")
def add(x, y):
    return x + y
"""


@pytest.fixture
def strict_rabbit(rabbit):
    if not rabbit.server.refuses_transient_queues:
        pytest.skip("This RabbitMQ permits every queue. tox -e newest has one that does not")
    return rabbit


def emit(url, **options):
    with Emitter(url, **options) as emitter:
        emitter.emit("job")


def connect(url):
    with kombu.Connection(url) as connection:
        connection.ensure_connection(max_retries=0)


@pytest.mark.parametrize("use", [emit, connect])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda url: url.replace(":guest@", ":secret@"), "ACCESS_REFUSED"),
        (lambda url: url + "absent", "absent"),
        (lambda url: url + "?login_method=EXTERNAL", "Change login_method.*available: .*PLAIN"),
    ],
    ids=["password", "vhost", "mechanism"],
)
def test_a_refused_login_is_not_worth_retrying(rabbit, use, change, reason):
    with pytest.raises(StoreError, match=reason) as caught:
        use(change(rabbit.url()))
    assert not isinstance(caught.value, StoreUnavailable)
    assert "secret" not in str(caught.value)


def test_a_worker_whose_login_is_refused_stops(project, rabbit):
    project.write_app(APP, rabbit.url(), broker_login_method="EXTERNAL")
    worker = project.worker(wait=False)
    assert worker.wait(60) != 0
    assert "Change login_method" in worker.log


@pytest.mark.smoke
def test_a_worker_runs_where_the_default_queue_is_quorum(project, rabbit):
    rabbit.make_quorum_the_default()
    project.write_app(APP, rabbit.url(), result_backend="rpc://")
    worker = project.worker("-E", social=True)
    app = project.client()
    assert app.send_task("add", (1, 2), countdown=0.2).get(timeout=60) == 3
    assert app.control.ping([worker.name], timeout=30)
    assert rabbit.queues()["celery"]["type"] == "quorum"
    assert worker.stop() == 0


def test_durable_false_is_refused_with_the_setting(project, strict_rabbit):
    with pytest.raises(StoreError, match=r"durable=false.*transient_nonexcl_queues = true") as caught:
        emit(strict_rabbit.url(), durable=False)
    assert not isinstance(caught.value, StoreUnavailable)
    project.write_app(APP, strict_rabbit.url(), {"durable": False})
    worker = project.worker("-Q", "hermes", wait=False)
    assert worker.wait(60) != 0
    assert "remove the transport option durable=false" in worker.log


def test_a_private_queue_that_is_not_durable_must_go_by_itself(strict_rabbit):
    with kombu.Connection(strict_rabbit.url()) as connection:
        kombu.Queue("brief", durable=False, auto_delete=True)(connection).declare()
        with pytest.raises(StoreError, match=r"'lasting'.*Remove durable=False"):
            kombu.Queue("lasting", durable=False)(connection).declare()
    assert list(strict_rabbit.queues()) == ["brief"]


@pytest.mark.parametrize("through_kombu", [False, True])
@pytest.mark.parametrize(
    ("url_end", "exists", "warnings"), [("", False, 1), ("", True, 0), ("?durable=true", False, 0)]
)
def test_being_the_first_to_declare_a_queue_warns(rabbit, caplog, through_kombu, url_end, exists, warnings):
    if exists:
        rabbit.channel().queue_declare("hermes", durable=True, auto_delete=False)
    for _ in range(2):
        if through_kombu:
            with kombu.Connection(rabbit.url() + url_end) as connection:
                kombu.Queue("hermes")(connection).declare()
        else:
            emit(rabbit.url() + url_end)
    assert caplog.text.count("Hermes before 6.0 then fails") == warnings
