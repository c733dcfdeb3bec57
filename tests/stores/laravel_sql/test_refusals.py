import pytest

from kombu_hermes import Message, SerializeError, StoreError, StoreUnavailable
from kombu_hermes.errors import is_temporary
from kombu_hermes.stores.values import Failure, Item
from tests.store_fixtures import each_backend
from tests.stores.laravel_sql.conftest import on_servers
from tests.stores.redis.proxy import Proxy


@on_servers
@pytest.mark.parametrize("change", [("/app?", "/typo?"), ("root@", "nobody:secret@")])
def test_a_refused_login_is_no_outage(site, open_broker, change):
    with pytest.raises(StoreError) as caught:
        open_broker(site.url.replace(*change)).store.connect()
    assert not isinstance(caught.value, StoreUnavailable)


@each_backend(only=["laravel_postgres"])
def test_a_batch_whose_commit_is_not_answered_is_not_sent_again(site, open_broker):
    port, stored = site.server.port, []
    with Proxy(port) as proxy:
        broker = open_broker(site.url.replace(f":{port}/", f":{proxy.server_address[1]}/"))
        entries = [("default", broker.pack("default", Message("job"))) for _ in range(3)]
        broker.store.put_many(entries, lambda index: None)
        proxy.lose("reply", b"COMMIT")
        with pytest.raises(StoreUnavailable):
            broker.store.put_many(entries, stored.append)
    assert (stored, site.count("jobs")) == ([], 6)


@each_backend(only=["laravel_mariadb"])
@pytest.mark.parametrize("queue", ["default", "private"])
def test_a_body_above_max_allowed_packet_is_no_outage(site, open_broker, request, queue):
    site.sql("SET GLOBAL max_allowed_packet = 262144")
    request.addfinalizer(lambda: site.sql("SET GLOBAL max_allowed_packet = DEFAULT"))
    store = open_broker(site.url).store
    fits = Item(b"x" * 100_000, 0)

    for body in (b"hunter2" * 300_000, b"'" * 200_000):  # The second is too large only once it is escaped.
        for put in (store.put, lambda *entry: store.put_many([(queue, fits), entry], print)):
            with pytest.raises(SerializeError, match="max_allowed_packet") as caught:
                put(queue, Item(body, 0))
            assert not is_temporary(caught.value) and "hunter2" not in str(caught.value)

    store.put_many([(queue, fits)] * 5, lambda index: None)
    assert store.counts(queue).ready == 5
    with pytest.raises(StoreError, match="max_allowed_packet"):  # A worker keeps such a claim, and goes on.
        store.fail(*store.claim([queue], 1, fresh=True), Failure("why", "x" * 300_000))
