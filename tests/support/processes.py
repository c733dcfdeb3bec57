"""Real programs, started for a test and stopped after it."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
#: Wine sends no events from directories that were there before their root was watched. Windows does.
IS_WINE = sys.platform == "win32" and "WINEPREFIX" in os.environ


def require(*needs):
    """Skip unless each program, or absolute path, is installed. In CI, fail."""
    missing = [need for need in needs if not (shutil.which(need) or (need[0] == "/" and Path(need).exists()))]
    if missing:
        reason = f"{', '.join(missing)} missing: see tests/apt-packages.txt"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A program in a process group of its own, writing to a log file."""

    def __init__(self, command, log_path, env=None, **popen_options):
        self._log_path = Path(log_path)
        with self._log_path.open("wb") as log:
            self._popen = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | (env or {}),
                start_new_session=True,
                **popen_options,
            )
        self.pid = self._popen.pid

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def running(self):
        return self._popen.poll() is None

    def wait_for(self, condition, timeout=60):
        """Like ``wait_until``, but fail at once, with the log, if the program ends first."""

        def holds():
            was_running = self.running
            value = condition()
            assert value or was_running, f"It ended with status {self._popen.returncode}:\n{self.log}"
            return value

        return wait_until(holds, timeout, lambda: self.log)

    def wait_for_log(self, text, timeout=60):
        self.wait_for(lambda: text in self.log, timeout)

    def wait(self, timeout=30):
        """Wait for the end, and return the exit status."""
        wait_until(lambda: not self.running, timeout, lambda: self.log)
        return self._popen.returncode

    def send(self, number):
        """Signal the main process alone."""
        self._popen.send_signal(number)

    def stop(self):
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """Kill the program and its children."""
        if sys.platform == "win32":  # It has no process groups, and the tests use no pool of processes there.
            self._popen.kill()
        else:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()
