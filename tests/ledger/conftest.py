import contextlib
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa
from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message
from tests.ledger.mariadb import MariaDb

ON_MARIADB = pytest.mark.xdist_group("mariadb")
#: Never connected to: only its format matters.
RABBITRUN = "rabbitrun-amqp://127.0.0.1?priorities=100:emails,90:news&pubsub=news"


class Sql:
    """The database, as somebody's own SQL sees it."""

    def __init__(self, url):
        self.url = url
        self._engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")

    def __call__(self, statement, **values):
        with self._engine.connect() as connection:
            result = connection.execute(sa.text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else result.lastrowid

    def tables(self):
        return set(sa.inspect(self._engine).get_table_names())

    def jobs(self, columns="status"):
        return self(f"SELECT {columns} FROM jobs ORDER BY id")


@pytest.fixture(scope="session")
def mariadb_server(tmp_path_factory):
    server = MariaDb(tmp_path_factory.mktemp("mariadb"))
    yield server
    server.kill()


@pytest.fixture
def mariadb(mariadb_server):
    """Running, whatever the last test did to it."""
    mariadb_server.start()
    return mariadb_server


@pytest.fixture
def mariadb_sql(mariadb):
    name = f"t{uuid.uuid4().hex}"
    mariadb.execute(f"CREATE DATABASE {name} CHARACTER SET latin1")
    return Sql(mariadb.url(name))


@pytest.fixture
def sqlite_sql(tmp_path):
    return Sql(f"sqlite:///{tmp_path}/jobs.db")


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=ON_MARIADB)])
def sql(request):
    return request.getfixturevalue(f"{request.param}_sql")


@pytest.fixture
def open_hermes(disk_url):
    with contextlib.ExitStack() as stack:

        def open_one(ledger_url, broker=disk_url):
            app = stack.enter_context(Celery("shop", broker=broker, set_as_current=False))
            hermes = Hermes(app, ledger=ledger_url)
            stack.callback(hermes.ledger.close)
            return hermes

        yield open_one


@pytest.fixture
def hermes(open_hermes, sql):
    return open_hermes(sql.url)


@pytest.fixture
def ledger(hermes):
    return hermes.ledger


def send(ledger, type="job", payload=None, queue="hermes", id=None, **terms):
    with ledger.terms(**terms), ledger.sending(Message(type, payload, id), queue) as message:
        return message


def run(ledger, message, error=None, will_retry=False, max_retries=0, queue="hermes"):
    """One attempt, as a worker makes it. Gives the Attempt, or why it was skipped."""
    attempt = ledger.starting(message, queue, "w1", max_retries)
    if not isinstance(attempt, str):
        ledger.finished(attempt, error, will_retry)
    return attempt


def load(sql, file_name):
    for statement in Path(__file__).with_name(file_name).read_text().split(";\n"):
        sql(statement.replace(":", "\\:"))


def insert_as_php(sql, **columns):
    """RabbitRun's producer inserts the row, and then publishes the payload with the row's id added."""
    columns = {"queue": "emails", "payload": '{"to":"a\\/b"}', **columns}
    return sql(f"INSERT INTO jobs ({', '.join(columns)}) VALUES (:{', :'.join(columns)})", **columns)
