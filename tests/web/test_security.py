"""Who gets in, what may change, and what a page gives away."""

import base64
import json
import pickle

import pytest
from celery import Celery

from celery_hermes.operations.messages import key_of
from celery_hermes.web import create_app, security
from kombu_hermes import ConfigurationError
from kombu_hermes.stores.base import PAUSED
from tests.support.project import close_pools
from tests.web.conftest import BEARER, PAGES, TOKEN

PAUSE = "/queues/pause?queue=normal"


def routes(dashboard, method):
    values = {"name": "discard", "verb": "pause", "id": "x", "key": "x", "group": "x"}
    rules = [
        rule for rule in dashboard.url_map.iter_rules() if method in rule.methods and "." in rule.endpoint
    ]
    assert rules
    return [rule.build(values, append_unknown=False)[1] for rule in rules]


def signed_in(visitor):
    assert visitor.client.get("/", query_string={"token": TOKEN}).status_code == 303
    return visitor.client


@pytest.mark.parametrize(
    "options", [{}, {"token": " "}, {"token": b"x"}, {"authorize": True}, {"token": "x", "hosts": "name"}]
)
def test_it_cannot_be_made_open_by_mistake(options):
    with pytest.raises(ConfigurationError):
        create_app(Celery(set_as_current=False), **options)


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_without_the_token_no_route_tells_or_changes_anything(disk, visit, headers):
    visitor = visit(disk.app())
    for method in ("GET", "POST"):
        for url in routes(visitor.dashboard, method):
            response = visitor.client.open(
                url, method=method, headers=headers | {"Origin": "http://localhost"}
            )
            assert response.status_code == 401, url
            assert "hermes://" not in response.text


def test_the_link_gives_a_cookie_that_ends_with_time_with_the_token_or_on_request(disk, visit, monkeypatch):
    client = visit(disk.app()).client
    assert "That is not the token" in client.get("/?token=wrong").text
    response = client.get("/messages", query_string={"token": TOKEN, "state": "failed"})
    assert response.location == "/messages?state=failed"
    cookie = client.get_cookie("hermes_session")
    assert (cookie.http_only, cookie.same_site) == (True, "Lax")
    for token, status in ((TOKEN, 200), ("another", 401)):
        other_process = create_app(disk.app(), token=token).test_client()
        other_process.set_cookie(cookie.key, cookie.value)
        assert other_process.get("/workers").status_code == status
    with monkeypatch.context() as patch:
        patch.setattr(security, "_SESSION_SECONDS", -1)
        assert client.get("/workers").status_code == 401
    client.post("/sign-out", headers={"Origin": "http://localhost"})
    assert client.get("/workers").status_code == 401


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("Ops.example", 200),
        ("other.example", 400),
        ("a.localhost", 400),
    ],
)
def test_only_known_names_are_answered(disk, visit, host, status):
    client = visit(disk.app(), hosts=["ops.example"]).client
    assert client.get("/workers", headers=BEARER | {"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("headers", "is_allowed"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, True),
        ({"Origin": "http://localhost"}, True),
        (BEARER, True),
        ({}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "http://localhost:81"}, False),
        ({"Origin": "null"}, False),
        (BEARER | {"Origin": "http://other.example"}, False),
    ],
)
def test_a_change_must_come_from_the_dashboard_or_from_a_script(disk, visit, headers, is_allowed):
    response = signed_in(visit(disk.app())).post(PAUSE, headers=headers)
    assert response.status_code == (303 if is_allowed else 403)
    assert ("normal" in disk.store.records.all(PAUSED)) == is_allowed


def test_no_get_changes_anything_and_each_has_the_policy(disk, visit):
    disk.one_in_each_state()
    visitor = visit(disk.app())
    for url in [*routes(visitor.dashboard, "GET"), PAUSE]:
        response = visitor.client.get(url, headers=BEARER)
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert response.headers["Cache-Control"] == "no-store"
    assert (disk.counts_of(), disk.store.records.all(PAUSED)) == ((1, 1, 1, 1), {})


def test_read_only_is_enforced_on_the_server_and_offers_no_button(disk, visit):
    disk.one_in_each_state()
    visitor = visit(disk.app(), read_only=True)
    for url in routes(visitor.dashboard, "POST"):
        assert "read-only" in visitor.post(f"{url}?queue=normal", {"count": 9}, status=403).text
    assert (disk.counts_of(), disk.store.records.all(PAUSED)) == ((1, 1, 1, 1), {})
    for url in [*PAGES, visitor.get("/messages?state=failed").link("job")]:
        page = visitor.get(url)
        assert [
            each for each in ("/replay", '/discard"><', "/discard?", "/queues/") if each in page.html
        ] == []


def test_authorize_decides_and_the_log_names_the_user(disk, caplog):
    dashboard = create_app(disk.app(), authorize=lambda environ: environ.get("REMOTE_USER") == "ada")
    for user, status in (("bob", 403), ("ada", 303)):
        response = dashboard.test_client().post(
            PAUSE, headers={"Origin": "http://localhost"}, environ_base={"REMOTE_USER": user}
        )
        assert response.status_code == status
    assert caplog.messages == ["Dashboard: ada at 127.0.0.1: pause of the queue 'normal'"]


def test_a_payload_is_on_its_own_page_alone_with_secrets_hidden_until_asked_for(disk, visit, caplog):
    app = disk.app()

    @app.task(name="login", shared=False)
    def login(user, password):
        pass

    disk.put("a", payload={"city": "Brno", "db": [{"apiKey": "hunter2"}]}, failure="It broke")
    login.delay("Brno", "hunter2")
    close_pools(app)
    visitor = visit(app)
    for url in [*PAGES, visitor.get("/failures").link("job"), "/metrics"]:
        assert "Brno" not in visitor.get(url).html
    for type in ("job", "login"):
        page = visitor.get(visitor.get("/messages").link(type))
        assert "Brno" in page.text and "hunter2" not in page.html
        assert "hunter2" in visitor.get(page.link("Show 1 hidden value")).text
    assert "hidden values of the message 'a' were shown" in caplog.text


def test_a_positional_secret_is_hidden_before_the_apps_tasks_are_imported(disk, visit):
    app = disk.app()
    app.send_task("login", ["Brno", "hunter2"])
    close_pools(app)

    def login(user, password):
        pass

    app.loader.import_default_modules = lambda: app.task(login, name="login", shared=False)
    [stored] = disk.stored("ready", "celery")
    page = visit(app).get(f"/messages/{key_of(stored)}?queue=celery")
    assert "Brno" in page.text and "hunter2" not in page.html


@pytest.mark.parametrize("megabytes", [1, pytest.param(60, marks=pytest.mark.long)])
def test_a_huge_payload_is_cut_short(disk, visit, megabytes):
    disk.put(type="text", payload={"text": "x" * megabytes * 10**6})
    disk.put(type="rows", payload=[[1]] * 100_000)
    visitor = visit(disk.app())
    for type in ("text", "rows"):
        page = visitor.get(visitor.get("/messages").link(type))
        assert "This is cut short" in page.text and len(page.html) < 200_000


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_neither_a_payload_nor_a_result_is_unpickled(disk, disk_url, visit, tmp_path):
    app, witness = disk.app(), tmp_path / "unpickled"
    app.conf.update(result_backend=disk_url, result_serializer="pickle", accept_content=["pickle"])
    id = app.send_task("job", [MakesAFile(witness)], serializer="pickle").id
    app.backend.store_result(id, MakesAFile(witness), "SUCCESS")
    close_pools(app)
    visitor = visit(app)
    page = visitor.get(visitor.get("/messages").link("job") + "&reveal=1")
    assert "Results are shown only if they are JSON" in page.text
    assert not witness.exists()
    pickle.loads(base64.b64decode(json.loads(disk.stored("ready", "celery")[0].body)["kombu"]["body"]))[0][
        0
    ].close()
    assert witness.exists()
