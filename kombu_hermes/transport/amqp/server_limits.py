"""What a RabbitMQ server refuses. It says so only by closing the connection, so a process remembers it."""

from typing import Any

from kombu.utils.text import version_string_as_tuple

from kombu_hermes.stores.amqp.refusals import transient_queue_error
from kombu_hermes.stores.amqp.store import AmqpStore

_refusing_transient_queues: set[tuple[str, str]] = set()
_refusing_shared_prefetch: set[tuple[str, str]] = set()


class ServerLimits:
    """The limits of the virtual host behind one connection."""

    def __init__(self, store: AmqpStore, server_properties: dict[str, Any]) -> None:
        self._store = store
        self._place = store.settings["host"], store.settings["virtual_host"]
        is_rabbitmq = server_properties.get("product") == "RabbitMQ"
        version = server_properties.get("version") if is_rabbitmq else None
        self._version = tuple(version_string_as_tuple(version)[:2]) if version else (0, 0)
        self._permits_transient_queues = self._version < (3, 13)

    @property
    def refuses_shared_prefetch(self) -> bool:
        """RabbitMQ 4 deprecates one prefetch limit across queues, and a quorum queue never had it."""
        return self._version >= (4, 0) or self._place in _refusing_shared_prefetch

    def note_shared_prefetch_refused(self) -> None:
        _refusing_shared_prefetch.add(self._place)

    def needs_durable(self, queue: str, auto_delete: bool, arguments: dict[str, Any]) -> bool:
        """Whether a queue that is neither durable nor exclusive has to be declared as durable.

        That changes little for one that goes by itself, as Celery's own do. Any other raises StoreError.
        """
        if self._permits_transient_queues:
            return False
        if self._place not in _refusing_transient_queues:
            if self._store.try_transient_queue(queue, auto_delete, arguments):
                self._permits_transient_queues = True
                return False
            _refusing_transient_queues.add(self._place)
        if not (auto_delete or "x-expires" in arguments):
            raise transient_queue_error(queue, "Remove durable=False from the queue")
        return True
