import pytest
from celery.result import AsyncResult
from hypothesis import settings

from kombu_hermes.broker import Broker
from tests.store_fixtures import PLUGINS
from tests.support.project import Project

pytest_plugins = PLUGINS

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

# A result that is collected unsubscribes, and would hold a later test up while it waits for a stopped Redis.
del AsyncResult.__del__


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path / "project") as project:
        yield project


@pytest.fixture
def url(request, backend):
    return request.getfixturevalue(f"{backend.name}_url")


@pytest.fixture
def open_broker():
    """Open brokers that are closed after the test."""
    opened = []

    def open_one(url, **options):
        opened.append(Broker(url, options))
        return opened[-1]

    yield open_one
    for broker in opened:
        broker.close()
