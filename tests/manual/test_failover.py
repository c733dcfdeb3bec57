"""The production page's trial of a planned Sentinel failover. ``-s`` prints its figures."""

import subprocess
import sys

import pytest

from tests.stores.redis.conftest import start_redis  # noqa: F401
from tests.stores.redis.sentinel import start_trio

pytestmark = pytest.mark.long

SEND = """
import contextlib
from app import *
from kombu.exceptions import OperationalError
end = time.monotonic() + 20
while time.monotonic() < end:
    with contextlib.suppress(OperationalError):
        note(app.send_task("any").id)
    time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("scheme", "command", "loses"),
    [
        ("sentinel", "SENTINEL FAILOVER jobs", True),
        ("hermes-sentinel", "SENTINEL FAILOVER jobs", True),
        ("hermes-sentinel", "SHUTDOWN", False),
    ],
)
def test_what_a_planned_failover_loses(project, start_redis, scheme, command, loses):  # noqa: F811
    master, replica, sentinel = start_trio(start_redis)
    project.write_app("", sentinel.url(scheme), {"master_name": "jobs"})
    sender = project.start(sys.executable, "-c", SEND)
    project.wait_for_notes(200)

    asked = master if command == "SHUTDOWN" else sentinel
    subprocess.run(["redis-cli", "-p", str(asked.port), *command.split()], check=True)
    assert sender.wait(60) == 0, sender.log

    with replica.client() as client:
        assert client.role()[0] == b"master"
        bodies = client.lrange("celery", 0, -1) + client.zrange("{celery}:ordered", 0, -1)
    stored, accepted = b"".join(bodies).decode(), project.notes()
    lost = [id for id in accepted if id not in stored]
    print(f"{scheme}://, {command}: {len(lost)} of {len(accepted)} lost")
    assert accepted[-1] in stored
    assert bool(lost) == loses
