import pytest

from tests.store_fixtures import Backend

BACKENDS = [Backend("disk")]


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "hermes"


@pytest.fixture
def disk_url(directory):
    return f"hermes://{directory}"
