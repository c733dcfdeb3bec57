import json
import textwrap

import pytest

from tests.cli.conftest import cli  # noqa: F401

PRELUDE = """
from celery_hermes import Concurrency, Hermes, LimitedTask, Rate, Unique

def limited(*limits, **options):
    return app.task(base=LimitedTask, limits=list(limits), **options)
"""


@pytest.fixture
def write_app(project, url):
    def write(source, options=None, **conf):
        project.write_app(PRELUDE + textwrap.dedent(source), url, options, **conf)

    return write


@pytest.fixture
def broker(open_broker, url):
    return open_broker(url)


@pytest.fixture
def run(project):
    """Run statements beside the app's names, and give what they print."""

    def run(source):
        done = project.python("-c", "from app import *\n" + textwrap.dedent(source))
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


@pytest.fixture
def command(project):
    def command(*args):
        done = project.celery("-A", "app", "hermes", *args)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in args else done.stdout

    return command
