import pytest

from kombu_hermes import Message, StoreError, StoreUnavailable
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
