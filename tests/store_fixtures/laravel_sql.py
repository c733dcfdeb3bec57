"""Laravel's database queue, in tables that Laravel's own schema builder made."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.ledger.mariadb import MariaDb
from tests.store_fixtures import Backend
from tests.store_fixtures.laravel import Laravel
from tests.support.processes import Process, free_port, require

ON_SERVERS = ("laravel_mariadb", "laravel_postgres")
BACKENDS = [
    Backend("laravel_sql", lacks=frozenset({"hermes"})),
    *(Backend(name, lacks=frozenset({"hermes"}), group=name) for name in ON_SERVERS),
]


CACHE_PREFIX = "laravel_cache"
QUERY = f"cache_prefix={CACHE_PREFIX}&private_queues=private"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """CI has time for the servers only in the stores' own tests."""
    for item in items:
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if getattr(backend, "name", None) in ON_SERVERS and not item.nodeid.startswith("tests/stores/"):
            item.add_marker(pytest.mark.long)


class Postgres:
    """A PostgreSQL server of the test's own. It refuses to run as root, so its files are not in tmp_path."""

    def __init__(self):
        require("/usr/lib/postgresql")
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self._path = Path(tempfile.mkdtemp(prefix="postgres"))
        self._user = {"user": "postgres", "cwd": self._path} if os.getuid() == 0 else {}
        self._process = None
        self.port = free_port()
        if self._user:
            shutil.chown(self._path, "postgres")
        initdb = [
            self._programs / "initdb",
            self._path / "data",
            "-U",
            "root",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **self._user)

    def start(self):
        if not self._process:
            address = ["-h", "127.0.0.1", "-p", self.port, "-k", ""]
            command = [self._programs / "postgres", "-D", self._path / "data", *address]
            self._process = Process(command, self._path / "log", **self._user)
            self._process.wait_for_log("ready to accept connections")

    def kill(self):
        """An immediate shutdown, which needs crash recovery. Its children leave our process group."""
        if self._process:
            self._process.send(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def remove(self):
        self.kill()
        shutil.rmtree(self._path)

    def execute(self, *statements):
        execute(self.url("postgres"), *statements)

    def url(self, database):
        return f"postgresql+psycopg://root@127.0.0.1:{self.port}/{database}"


def execute(url, *statements):
    """Run the statements, and return the rows of the last."""
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        for statement in statements:
            result = connection.execute(sa.text(statement))
        return [tuple(row) for row in result] if result.returns_rows else []


class SqlLaravel(Laravel):
    """Debian's Laravel, with its queue, its failed jobs and its cache in one database."""

    def __init__(self, database_url, server=None):
        super().__init__(0)
        self.database_url = database_url
        self.server = server
        self.url = f"laravel-sql+{database_url}?{QUERY}"
        self.variables = {"DB_URL": database_url, "QUEUE_CONNECTION": "database", "CACHE_STORE": "database"}

    def environment(self, **settings):
        return {"QUEUE_CONFIG": json.dumps(settings), **self.variables}

    def migrate(self):
        self.run("migrate();")
        return self

    def sql(self, *statements):
        return execute(self.database_url, *statements)

    def emptied(self):
        self.server.start()
        tables = sa.inspect(sa.create_engine(self.database_url, poolclass=sa.NullPool)).get_table_names()
        self.sql(*(f"DELETE FROM {table}" for table in tables))
        return SqlLaravel(self.database_url, self.server)

    def count(self, table):
        return self.sql(f"SELECT COUNT(*) FROM {table}")[0][0]


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("laravel") / "database.sqlite"
    path.touch()
    SqlLaravel(f"sqlite:///{path}").migrate().sql("PRAGMA journal_mode = WAL")
    return path


@pytest.fixture(scope="session")
def migrated_mariadb(tmp_path_factory):
    server = MariaDb(tmp_path_factory.mktemp("mariadb"))
    try:
        server.start()
        server.execute("CREATE DATABASE app CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci")
        yield SqlLaravel(server.url("app"), server).migrate()
    finally:
        server.kill()


@pytest.fixture(scope="session")
def migrated_postgres():
    server = Postgres()
    try:
        server.start()
        server.execute("CREATE DATABASE app")
        yield SqlLaravel(server.url("app"), server).migrate()
    finally:
        server.remove()


@pytest.fixture
def laravel_sql_site(migrated_sqlite, tmp_path):
    return SqlLaravel(f"sqlite:///{shutil.copy(migrated_sqlite, tmp_path)}")


@pytest.fixture
def laravel_mariadb_site(migrated_mariadb):
    return migrated_mariadb.emptied()


@pytest.fixture
def laravel_postgres_site(migrated_postgres):
    return migrated_postgres.emptied()


@pytest.fixture
def laravel_sql_url(laravel_sql_site):
    return laravel_sql_site.url


@pytest.fixture
def laravel_mariadb_url(laravel_mariadb_site):
    return laravel_mariadb_site.url


@pytest.fixture
def laravel_postgres_url(laravel_postgres_site):
    return laravel_postgres_site.url
