import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.store_fixtures import Backend
from tests.support.processes import require

BACKENDS = [Backend("laravel", lacks=frozenset({"hermes"}))]

SCRIPT = Path(__file__).parents[1] / "php" / "laravel.php"
QUERY = "global_keyprefix=laravel_database_&cache_prefix=laravel_cache:&private_queues=private"


def require_laravel():
    require("php", "/usr/share/php/Illuminate/autoload.php")


def runs_in(output):
    """What each job that PHP ran has printed."""
    return [json.loads(line[4:]) for line in output.split("\n")[:-1] if line.startswith("RAN ")]


class Laravel:
    """Debian's Laravel, on the tests' Redis. ``settings`` are those of its queue connection."""

    def __init__(self, port):
        require_laravel()
        self.command = ("php", SCRIPT)
        self._port = port

    def environment(self, **settings):
        return {"REDIS_PORT": str(self._port), "QUEUE_CONFIG": json.dumps(settings)}

    def artisan(self, *args, **settings):
        env = os.environ | self.environment(**settings)
        done = subprocess.run([*self.command, *args], env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, code, **settings):
        return self.artisan("eval", code, **settings)

    def work(self, *args):
        """Run ``queue:work`` until the queue is empty."""
        return runs_in(self.artisan("queue:work", "--stop-when-empty", "--sleep=0", *args))


@pytest.fixture
def laravel_url(redis_server, redis_client):
    return f"{redis_server.url('laravel-redis')}?{QUERY}"


@pytest.fixture
def laravel(redis_server, redis_client):
    return Laravel(redis_server.port)
