import shutil
import tempfile
from pathlib import Path

import pytest

from tests.stores.filesystem.helpers import PRIORITIES
from tests.support.small_disk import SmallDisk


@pytest.fixture
def connect(disk_url, open_broker):
    return lambda url=disk_url, **options: open_broker(url, **{"priorities": PRIORITIES, **options})


@pytest.fixture
def broker(connect):
    return connect()


@pytest.fixture
def small_disk(tmp_path):
    with SmallDisk(tmp_path / "small") as disk:
        yield disk


@pytest.fixture
def public():
    """A directory that other users can reach, unlike pytest's."""
    path = Path(tempfile.mkdtemp())
    path.chmod(0o777)
    yield path
    for each in path.rglob("*"):
        each.chmod(0o700)
    shutil.rmtree(path)
