import pytest

from kombu_hermes import Message
from tests.support.waiting import wait_until

OPTIONS = {"priorities": {100: "orders"}}


class Orders:
    """A store, and the queue "orders" in it."""

    def __init__(self, broker):
        self.broker, self.store = broker, broker.store

    def put(self, *ids, execute_at=None):
        items = [self.broker.pack("orders", Message("job", id=str(id), execute_at=execute_at)) for id in ids]
        self.store.put_many([("orders", item) for item in items], lambda _: None)

    def look(self, limit=100):
        return self.store.claim(["orders"], limit, fresh=True)

    def take(self, count=1):
        claims = []
        wait_until(lambda: claims.extend(self.look(count - len(claims))) or len(claims) == count)
        return claims

    def ids(self, claims):
        return [self.broker.unpack(claim).message.id for claim in claims]

    def counts_of(self):
        counts = self.store.counts("orders")
        return counts.ready, counts.delayed, counts.failed


@pytest.fixture
def open_orders(kafka, open_broker):
    """The topic has one partition."""
    kafka.create("orders")
    return lambda **options: Orders(open_broker(kafka.url(), **OPTIONS, **options))


@pytest.fixture
def orders(open_orders):
    return open_orders()
