"""A MariaDB server of the test's own."""

import contextlib
import getpass
import subprocess

import pymysql

from tests.support.processes import Process, free_port, require

SMALL = ["--innodb-buffer-pool-size=16M", "--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=2"]


class MariaDb:
    def __init__(self, path):
        require("/usr/sbin/mariadbd", "mariadb-install-db")
        self.port = free_port()
        self._path = path
        self._process = None
        self._options = ["--no-defaults", f"--datadir={path / 'data'}", f"--user={getpass.getuser()}", *SMALL]
        # A server that starts deletes the temporary tables in its directory, whoever made them.
        self._options.append(f"--tmpdir={path}")
        install = ["mariadb-install-db", *self._options, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db", "--skip-name-resolve"], check=True, capture_output=True)

    def start(self):
        if not self._process:
            address = [
                "--bind-address=127.0.0.1",
                f"--port={self.port}",
                "--socket=socket",
                "--skip-name-resolve",
            ]
            self._process = Process(["/usr/sbin/mariadbd", *self._options, *address], self._path / "log")
            self._process.wait_for(self._answers)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process = None

    def execute(self, *statements):
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root", autocommit=True) as connection:
            for statement in statements:
                connection.cursor().execute(statement)

    def url(self, database, user="root"):
        return f"mysql+pymysql://{user}@127.0.0.1:{self.port}/{database}"

    def _answers(self):
        with contextlib.suppress(pymysql.OperationalError):
            self.execute()
            return True
        return False
