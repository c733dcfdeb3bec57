import contextlib

import pytest

from tests.store_fixtures import Backend
from tests.stores.kafka.cluster import Cluster

LACKS = {"ordered", "lanes", "strict", "records", "browser", "leases", "exact", "signal"}
BACKENDS = [Backend("kafka", lacks=frozenset({*LACKS, "exclusive", "deletes", "expiry"}), group="kafka")]


@pytest.fixture
def kafka():
    """A mock cluster of the test's own."""
    with contextlib.closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def kafka_url(kafka):
    for topic in ("high", "normal", "celery"):
        kafka.create(topic, partitions=2)
    return kafka.url()
