"""kombu's transport mixins, on the broker in TEST_BROKER. ``run.py`` copies this into kombu's sdist."""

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


for name in [
    "BasicFunctionality",
    "BaseExchangeTypes",
    "BaseTimeToLive",
    "BasePriority",
    "BaseMessage",
    "BaseEventLoop",
]:
    if hasattr(common, name):
        globals()[f"test_{name}"] = type(f"test_{name}", (getattr(common, name),), {})
