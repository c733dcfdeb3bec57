"""A new database for a trial, with the server's own defaults. Servers listen only on a socket beside it."""

import contextlib
import getpass
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from benchmarks.measure.meters import Invalid, wait_until

_SOCKET = ".s.PGSQL.5432"
_LONGEST_SOCKET_PATH = 107


@contextlib.contextmanager
def database(url: str, directory: Path) -> Iterator[sa.Connection]:
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with contextlib.ExitStack() as stack:
        if engine.name != "sqlite":
            if len(os.fsencode(directory / _SOCKET)) > _LONGEST_SOCKET_PATH:
                raise Invalid(f"{directory} is too long a path for a socket. Give a shorter --directory")
            server = _mariadb(directory) if engine.name == "mysql" else _postgres(directory, stack)
            stack.enter_context(server)
            stack.callback(server.send_signal, signal.SIGKILL if engine.name == "mysql" else signal.SIGQUIT)
            wait_until(lambda: _answers(engine, server), "the database to start", pause=0.1)
        connection = stack.enter_context(engine.connect())
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        yield connection


def _mariadb(directory: Path) -> subprocess.Popen[bytes]:
    options = ["--no-defaults", f"--datadir={directory / 'data'}", f"--user={getpass.getuser()}"]
    # A server that starts deletes the temporary tables in its directory, whoever made them.
    options.append(f"--tmpdir={directory}")
    subprocess.run(["mariadb-install-db", *options, "--auth-root-authentication-method=normal"], check=True)
    return subprocess.Popen(
        ["/usr/sbin/mariadbd", *options, "--skip-networking", f"--socket={directory}/socket"]
    )


def _postgres(directory: Path, stack: contextlib.ExitStack) -> subprocess.Popen[bytes]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    settings: dict[str, Any] = {"cwd": directory}
    if os.getuid() == 0:  # PostgreSQL refuses to run as root, and no other user can reach the trial's files.
        own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        shutil.chown(own, "postgres")
        (directory / _SOCKET).symlink_to(own / _SOCKET)
        settings = {"cwd": own, "user": "postgres"}
    initdb = [str(programs / "initdb"), "data", "-U", "root", "-A", "trust", "-E", "UTF8", "--no-sync"]
    subprocess.run(initdb, check=True, **settings)
    return subprocess.Popen(
        [programs / "postgres", "-D", "data", "-h", "", "-k", settings["cwd"]], **settings
    )


def _answers(engine: sa.Engine, server: subprocess.Popen[bytes]) -> bool:
    if server.poll() is not None:
        raise Invalid(f"The database ended with status {server.returncode}")
    with contextlib.suppress(sa.exc.OperationalError), engine.connect():
        return True
    return False
