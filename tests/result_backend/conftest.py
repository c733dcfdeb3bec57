import pytest
from celery import Celery


@pytest.fixture
def make_app(disk_url):
    apps = []

    def make(backend=disk_url, broker=disk_url, **conf):
        apps.append(Celery(broker=broker, backend=backend, set_as_current=False))
        apps[-1].conf.update(conf)
        return apps[-1]

    yield make
    for app in apps:
        app.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def stored(directory):
    """The files that hold something."""
    results = directory / ".kombu/results"
    return lambda: [path for path in results.rglob("*") if path.is_file() and path.name != ".swept"]
