import json
import select
import time

from kombu_hermes import Message
from tests.support.waiting import wait_until

PRIORITIES = {110: "high", 100: "hermes"}
#: As docs/redis.rst gives them.
ACL_RIGHTS = (
    "~app:* ~{app:* resetchannels &__redis__:invalidate &kombu_hermes:* "
    "+@read +@write +@scripting +@connection +select +subscribe +time -@dangerous "
    "+client|id +client|tracking +client|setname +pubsub|numsub"
)


RESULT_RIGHTS = "&app:* +@transaction +publish +unsubscribe"


def php_body(number=0, type="job", execute_at=None):
    fields = {"id": f"id{number}", "type": type, "created": 1710000000.5, "payload": {"n": number}}
    return json.dumps({"message": {**fields, "execute_at": execute_at, "retries": 0}}).encode()


def put(broker, queue, number=0, delay=None, portable=True, lane=0, type="job"):
    item = broker.pack(queue, Message(type, {"n": number}, execute_at=delay and time.time() + delay))
    item.portable, item.lane = portable, lane
    broker.store.put(queue, item)
    return item.body


def look(broker, *queues, limit=10):
    return broker.store.claim(queues, limit, fresh=True)


def take(broker, *queues):
    return wait_until(lambda: look(broker, *queues, limit=1))[0]


def counts_of(broker, queue):
    counts = broker.store.counts(queue)
    return counts.ready, counts.delayed, counts.in_flight, counts.failed


def settle_down(store, *queues):
    """Watch the queues and find them empty, as a consumer does before it sleeps."""
    for queue in queues:
        store.watch(queue)
    assert store.claim(queues, 1) == []


def consume(store, *queues, timeout=30):
    """Wait for a message as a consumer does: claim, sleep as told, refresh."""
    deadline = time.monotonic() + timeout
    while not (claims := store.claim(queues, 1)):
        assert time.monotonic() < deadline
        descriptor = store.fileno()
        select.select([] if descriptor is None else [descriptor], [], [], store.idle_seconds(queues))
        store.refresh()
    return claims[0]
