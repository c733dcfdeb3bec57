import pickle

import pytest
from kombu import Connection

from kombu_hermes import ConfigurationError, UnknownOptionWarning
from tests.support.processes import free_port
from tests.transport.helpers import bodies, publish


@pytest.mark.smoke
def test_a_celery_app_needs_no_import(project, connect, disk_url):
    project.write_app("note(app.send_task('t', [1], queue='work').state)", disk_url, result_backend=disk_url)
    assert project.python("app.py").stderr == ""
    assert project.notes() == ["PENDING"]
    assert [body[0] for body in bodies(connect(disk_url))] == [[1]]


def test_plain_kombu_does_not_load_celery(project, disk_url):
    source = f"""if True:
        import sys, kombu, kombu_hermes
        kombu.Connection({disk_url!r}).SimpleQueue("work").put(1)
        print({{"celery", "redis", "boto3"}} & sys.modules.keys())
    """
    assert project.python("-c", source).stdout == "set()\n"


@pytest.mark.parametrize(("name", "path"), [("./a/b", "a/b"), ("./a%20b%3F", "a b?"), ("./A@b:c", "A@b:c")])
def test_a_relative_directory(connect, tmp_path, monkeypatch, name, path):
    monkeypatch.chdir(tmp_path)
    publish(connect(f"hermes://{name}"), 1)
    assert len(list((tmp_path / path / "work/new").iterdir())) == 1


def test_a_plus_in_the_directory_is_no_transport_prefix(connect, tmp_path):
    publish(connect(f"hermes://{tmp_path}/a+b"), 1)
    assert (tmp_path / "a+b/work").is_dir()


def test_the_query_survives_a_clone_and_a_pickle(connect, disk_url):
    url = f"{disk_url}?priorities=7:seven"
    for copy in (connect(url).clone(), pickle.loads(pickle.dumps(connect(url)))):
        assert copy.as_uri() == url
        assert copy.transport.broker.options.priorities == {7: "seven"}


def test_a_password_is_hidden():
    connection = Connection("hermes-redis://user:secret@127.0.0.1/0")
    assert "secret" not in connection.as_uri() + repr(connection)
    assert "secret" in connection.as_uri(include_password=True)


def test_failover_keeps_the_next_url_whole(connect, disk_url):
    connection = connect(f"hermes-redis://127.0.0.1:{free_port()}/0;{disk_url}?fsync=1")
    connection.ensure_connection(max_retries=3, interval_start=0, interval_step=0)
    publish(connection, 1)
    assert bodies(connect(disk_url)) == [1]


def test_bad_settings_fail_at_connect_and_are_named(connect, disk_url):
    with pytest.raises(ConfigurationError, match="names no directory"):
        connect("hermes://var/hermes").connect()
    with pytest.raises(ConfigurationError, match="visibility_timeout"):
        connect(f"{disk_url}?visibility_timeout=soon").connect()
    with pytest.warns(UnknownOptionWarning, match="'polling_interval'"):
        connect(disk_url, poling_interval=1).connect()
