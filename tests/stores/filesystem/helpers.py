import contextlib
import os
import select
import time
import traceback

from kombu_hermes import Message

PHP_USER, PYTHON_USER, GROUP = 60001, 60002, 60000
PRIORITIES = {110: "high", 100: "normal"}


def body_of(number):
    return b'{"message":{"id":"%d","type":"job","created":1,"payload":{"n":%d}}}' % (number, number)


def put(broker, queue, number=0, lane=0, **fields):
    item = broker.pack(queue, Message("job", {"n": number}, **fields))
    item.lane = lane
    broker.store.put(queue, item)


def take(broker, *queues, limit=100):
    return broker.store.claim(queues, limit, fresh=True)


def numbers(broker, claims):
    return [broker.unpack(claim).message.payload["n"] for claim in claims]


def consume(broker, queues, count):
    """Claim and ack as a worker does, sleeping for as long as the store allows. Return the numbers."""
    store, found, deadline = broker.store, [], time.monotonic() + 20
    while len(found) < count:
        store.refresh()
        if claims := store.claim(queues, 1):
            found += numbers(broker, claims)
            store.ack(claims[0])
        else:
            seconds = store.idle_seconds(queues)
            descriptors = [] if store.fileno() is None else [store.fileno()]
            woken = select.select(descriptors, [], [], max(0, min(seconds, deadline - time.monotonic())))[0]
            assert woken or time.monotonic() < deadline, f"Nothing woke the consumer after {found[-10:]}"
    return found


def names(directory):
    return sorted(os.listdir(directory))


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@contextlib.contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def in_child(function):
    """Run in a fork that never cleans up, and return its exit status."""
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def as_user(user, function):
    """Root ignores permissions, so it becomes ``user``. Anybody else stays who they are."""

    def run():
        if os.getuid() == 0:
            os.setgroups([GROUP])
            os.setgid(user)
            os.setuid(user)
        function()

    assert in_child(run) == 0
