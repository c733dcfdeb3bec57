"""Runs each trial in a fresh process, with an empty directory and a Redis server of its own."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contenders import Contender
from benchmarks.measure.meters import Invalid, wait_until
from benchmarks.results import Outcome
from benchmarks.scenarios import Scenario
from benchmarks.trial import Figures, Trial

_CHECKOUT = Path(__file__).parent.parent
_TRIAL_SECONDS = 420
_FS_IOC_GETFLAGS, _FS_IOC_SETFLAGS, _FS_TOPDIR_FL = 0x80086601, 0x40086602, 0x20000


def run(scenario: Scenario, contender: Contender, size: int, parent: Path | None) -> Outcome:
    size = min(size, contender.most_messages or size)
    started = time.monotonic()
    function = contender.functions.get(scenario.name, scenario.function)
    figures, error = {}, None
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(_empty_directory(parent))
        try:
            port, pid = _start_redis(stack, contender, directory) if contender.uses_redis else (None, None)
            figures = _measure(function, Trial(contender.name, size, directory, port, pid))
        except (Invalid, subprocess.TimeoutExpired) as failure:
            error = str(failure)
    return Outcome(scenario.name, contender.name, size, time.monotonic() - started, figures, error)


@contextlib.contextmanager
def _empty_directory(parent: Path | None) -> Iterator[str]:
    """ext4 is slower to make files where many were just deleted. ``chattr +T`` has it choose a new place."""
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=parent) as top:
        descriptor = os.open(top, os.O_RDONLY)
        with contextlib.suppress(OSError):  # Other filesystems have no such flag.
            (flags,) = struct.unpack_from("i", fcntl.ioctl(descriptor, _FS_IOC_GETFLAGS, bytes(8)))
            fcntl.ioctl(descriptor, _FS_IOC_SETFLAGS, struct.pack("ii", flags | _FS_TOPDIR_FL, 0))
        os.close(descriptor)
        yield tempfile.mkdtemp(dir=top)


def _measure(function: str, trial: Trial) -> Figures:
    command = [sys.executable, "-m", "benchmarks.measure", function]
    with _running(command, trial.path("log"), trial.environment()) as process:
        if process.wait(_TRIAL_SECONDS):
            raise Invalid(trial.path("log").read_text(errors="replace")[-3000:].strip())
    return dict(json.loads(trial.path("figures.json").read_text()))


def _start_redis(stack: contextlib.ExitStack, contender: Contender, directory: str) -> tuple[int, int]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", directory, "--save", ""]
    if contender.redis_fsync:
        command += ["--appendonly", "yes", "--appendfsync", "always"]
    log = Path(directory, "redis.log")
    server = stack.enter_context(_running(command, log, {}))

    # By its log: if another program took the port meanwhile, that one would answer a ping.
    def is_ready() -> bool:
        if server.poll() is not None:
            raise Invalid(f"redis-server did not start:\n{log.read_text()}")
        return "Ready to accept connections" in log.read_text()

    wait_until(is_ready, "redis-server to start")
    return port, server.pid


@contextlib.contextmanager
def _running(command: list[str], log: Path, environment: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    # Celery lets CELERY_BROKER_URL and its like override an app's settings: a trial would use a real broker.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CELERY_")}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=_CHECKOUT,
            env=inherited | environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
