from kombu import Queue

from tests.store_fixtures import each_backend

ACCEPT = ["json", "pickle", "msgpack", "application/data", "text/plain"]

#: The stores differ below the transport, where the contract suite tests them.
both_stores = each_backend(only=("disk", "redis_zset"))


def publish(connection, body, queue="work", **options):
    connection.Producer().publish(body, routing_key=queue, **options)


def take_all(connection, queue="work"):
    channel = connection.default_channel
    return list(iter(lambda: Queue(queue)(channel).get(no_ack=True, accept=ACCEPT), None))


def bodies(connection, queue="work"):
    return [message.payload for message in take_all(connection, queue)]


class Inbox(list):
    """A consumer, and the messages that it was given."""

    def __init__(self, connection, *queues, **options):
        self.connection = connection
        queues = [Queue(queue) if isinstance(queue, str) else queue for queue in queues]
        self.consumer = connection.Consumer(queues, on_message=self.append, accept=ACCEPT, **options)
        self.consumer.consume()

    def wait_for(self, count):
        while len(self) < count:
            self.connection.drain_events(timeout=20)
        return [message.payload for message in self]

    def gets_nothing(self):
        try:
            self.connection.drain_events(timeout=0.05)
        except TimeoutError:
            return True
        return False
