import pytest
from celery import Celery

from kombu_hermes import Message
from kombu_hermes.transport.routing import revokes
from tests.support.project import close_pools


@pytest.fixture
def control(disk_url):
    with Celery(broker=disk_url, set_as_current=False) as app:
        yield app.control
        close_pools(app)


def test_only_a_revoke_by_id_to_every_worker_is_stored(control, disk_url, open_broker):
    control.revoke("to one worker", destination=["worker@test"])
    control.revoke_by_stamped_headers({"batch": "7"})
    control.revoke("one")
    control.revoke(["two", "three"], terminate=True)
    assert open_broker(disk_url).records.all(revokes.TABLE).keys() == {"one", "two", "three"}


def test_version_1_of_a_revoke_is_read(disk_url, open_broker):
    records = open_broker(disk_url).records
    for id in ("timed", "from 0.1"):
        records.set("revoked", id, "1710010800.5")
    records.set("revoked_at", "timed", "1710000000.5")
    cases = [("timed", 1710000000), ("timed", 1710000001), ("from 0.1", 1710000001)]
    found = [revokes.is_recorded(records, Message("job", id=id, created=created)) for id, created in cases]
    assert found == [True, False, True]
