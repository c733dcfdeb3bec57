"""What differs between SQLite, MySQL and PostgreSQL: how to connect, and what their errors mean."""

import os
import re
from typing import Any

import sqlalchemy as sa

from kombu_hermes import paths
from kombu_hermes.errors import ConfigurationError, StoreError, StoreFull, StoreUnavailable
from kombu_hermes.stores.laravel_app.sql.packets import refuse_large_statements

_FORM = (
    "The database's URL must be like sqlite:////srv/app/database/database.sqlite, "
    "mysql+pymysql://user:password@host/name or postgresql+psycopg://user:password@host/name"
)
_BUSY_SECONDS = 20
_KEEPALIVE = {
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30000,
}
_MYSQL = {"connect_timeout": 5, "read_timeout": 60, "write_timeout": 60, "charset": "utf8mb4"}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "sqlite": {"timeout": _BUSY_SECONDS, "check_same_thread": False},
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "postgresql": {"connect_timeout": 5, "client_encoding": "utf8", **_KEEPALIVE},
}
# MySQL's numbers and PostgreSQL's states.
_DEADLOCK = (1213, "40P01", "40001")
_FULL = (1021, 1114, "53100")
_PASSING = (
    *_DEADLOCK,
    1040,
    1053,
    1205,
    1290,
    1927,
    2002,
    2003,
    2006,
    2013,
    "25006",
    "53300",
    "55P03",
    "57P01",
    "57P03",
)
#: libpq gives no state for a connection that fails, so only its text tells a refusal from an outage.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|not permitted to log in"
    "|permission denied for database|does not support SSL|certificate"
)


def parse_url(text: str, directory: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(_FORM) from None  # The cause may quote the password.
    is_sqlite = url.get_backend_name() == "sqlite"
    if url.get_backend_name() not in _DEFAULTS or url.database in (None, "", ":memory:"):
        raise ConfigurationError(_FORM)
    if "@" in (url.host or "") or (is_sqlite and url.host):
        raise ConfigurationError(f"{_FORM}, with the password percent-encoded")
    return url.set(database=paths.absolute(str(url.database), directory)) if is_sqlite else url


def make_engine(url: sa.URL) -> sa.Engine:
    """Its connections begin no transaction by themselves, so that one statement is one round trip."""
    defaults = {
        name: value for name, value in _DEFAULTS[url.get_backend_name()].items() if name not in url.query
    }
    try:
        return sa.create_engine(
            url,
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            connect_args=defaults,
        )
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise ConfigurationError(
            f"The database's driver is missing ({error}). Run: pip install pymysql, for mysql+pymysql://, "
            "or: pip install 'psycopg[binary]', for postgresql+psycopg://"
        ) from error


def connect(engine: sa.Engine) -> sa.Connection:
    is_sqlite = engine.name == "sqlite"
    if is_sqlite and not os.path.exists(str(engine.url.database)):  # SQLite would make an empty one.
        raise StoreError(
            f"There is no database at {engine.url.database}. Check the URL, or run: php artisan migrate"
        )
    try:
        connection = engine.connect()
    except TypeError as error:
        raise ConfigurationError(
            f"The URL has an option that is neither ours nor the driver's: {error}"
        ) from None
    if is_sqlite:
        # SQLite stores any bytes as text, and one such row must not make the whole queue unreadable.
        driver: Any = connection.connection.driver_connection
        driver.text_factory = lambda data: data.decode(errors="surrogateescape")
    elif engine.name != "postgresql":
        # MySQL's default level would lock the gaps between rows, and so hold up PHP's inserts.
        connection.exec_driver_sql("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        refuse_large_statements(connection)
    return connection


def can_skip_locked(connection: sa.Connection) -> bool:
    dialect = connection.dialect
    since = (10, 6) if getattr(dialect, "is_mariadb", False) else (8, 0, 1)
    return dialect.name == "postgresql" or (dialect.server_version_info or ()) >= since


def is_lost_race(error: sa.exc.SQLAlchemyError) -> bool:
    """Whether another transaction came first, so that ours was undone and can be repeated."""
    return isinstance(error, sa.exc.IntegrityError) or _code(error) in _DEADLOCK


def is_disconnect(error: sa.exc.SQLAlchemyError) -> bool:
    return isinstance(error, sa.exc.DBAPIError) and error.connection_invalidated


def translate(error: sa.exc.SQLAlchemyError, url: sa.URL) -> StoreError:
    code = _code(error)
    # The lines after the first may quote a row.
    cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
    if isinstance(error, (sa.exc.DataError, sa.exc.IntegrityError)) or code in (1064, 1366):
        cause = f"it refused a value ({type(error).__name__} {code or ''})"
    text = f"Cannot use the database at {url.set(query={})}: {cause}"
    if code in _FULL or "disk is full" in cause:
        return StoreFull(text)
    is_temporary = is_disconnect(error) or code in _PASSING or "database is locked" in cause
    is_unreachable = (
        url.get_backend_name() == "postgresql"
        and isinstance(error, sa.exc.OperationalError)
        and not (code or _REFUSED_LOGIN.search(cause))
    )
    return (StoreUnavailable if is_temporary or is_unreachable else StoreError)(text)


def _code(error: sa.exc.SQLAlchemyError) -> int | str | None:
    cause = getattr(error, "orig", None)
    number = next(iter(getattr(cause, "args", ())), None)
    return (
        number
        if isinstance(number, int)
        else getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    )
