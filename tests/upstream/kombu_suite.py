"""kombu's transport mixins, on the broker in TEST_BROKER. ``run.py`` copies this into kombu's sdist."""

import contextlib
import os

import kombu
import pytest

import kombu_hermes  # noqa: F401

from . import common


@pytest.fixture
def connection():
    with kombu.Connection(os.environ["TEST_BROKER"]) as connection:
        yield connection.clone()


@pytest.fixture
def invalid_connection():
    return kombu.Connection(os.environ["TEST_DEAD_BROKER"])


class DrainingConnection(kombu.Connection):
    def drain_events(self, **options):
        super().drain_events(**options)
        with contextlib.suppress(TimeoutError):
            while True:
                super().drain_events(timeout=0.1)


class test_BasePriority(common.BasePriority):
    """These expect one ``drain_events`` to deliver a whole backlog. Like ``redis://``, we deliver one."""

    @pytest.fixture
    def connection(self):
        with DrainingConnection(os.environ["TEST_BROKER"]) as connection:
            yield connection


for name in [
    "BasicFunctionality",
    "BaseExchangeTypes",
    "BaseTimeToLive",
    "BaseMessage",
    "BaseEventLoop",
]:
    if hasattr(common, name):
        globals()[f"test_{name}"] = type(f"test_{name}", (getattr(common, name),), {})
