"""Which messages are translated, and where a translated one goes."""

from collections import defaultdict
from typing import NamedTuple

import amqp

from kombu_hermes.options import Options
from kombu_hermes.stores.amqp.topology import Route, Topology
from kombu_hermes.transport.codec.encode import Outgoing, choose_queue


class Destination(NamedTuple):
    """Where a translated message goes."""

    queue: str  # The queue whose format the message takes.
    via: Route | None = None  # Set when the producer's exchange is to pick the queues.


class Destinations:
    """Finds the queue behind a publish. AMQP cannot list bindings, so it knows only its connection's own."""

    def __init__(self, options: Options, topology: Topology) -> None:
        self._options = options
        self._topology = topology
        self._lasting: set[str] = set()
        self._needing_consumer: set[str] = set()
        self._fanouts: set[str] = set()
        self._hearing_fanouts: set[str] = set()
        self._bindings: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        self.has_quorum_queues = any(map(topology.is_quorum, options.shared_queues()))

    def note_lasting(self, queue: str) -> None:
        """The queue outlives its consumers, unlike those for control, events, replies and broadcasts."""
        self._lasting.add(queue)

    def is_lasting(self, queue: str) -> bool:
        return queue in self._lasting or self._is_shared(queue)

    def note_needing_consumer(self, queue: str) -> None:
        """RabbitMQ deletes the queue, with its messages, when it has no consumer left."""
        self._needing_consumer.add(queue)

    def needs_consumer(self, queue: str) -> bool:
        return queue in self._needing_consumer

    def note_fanout(self, exchange: str) -> None:
        self._fanouts.add(exchange)

    def is_disposable(self, queue: str) -> bool:
        """Whether the queue is one worker's share of a Celery broadcast."""
        return queue in self._hearing_fanouts and not self.is_lasting(queue)

    def bind(self, queue: str, exchange: str, key: str) -> None:
        if exchange in self._fanouts:
            self._hearing_fanouts.add(queue)
        if self.is_lasting(queue):
            self._bindings[exchange].add((key, queue))

    def unbind(self, queue: str, exchange: str, key: str) -> None:
        self._bindings[exchange].discard((key, queue))

    def holds_envelope(self, queue: str, message: amqp.Message) -> bool:
        """kombu gives every message a content encoding. Neither PHP nor our publisher does."""
        if self._is_shared(queue):
            return True
        is_server_named = not queue or queue.startswith("amq.")
        return not is_server_named and "content_encoding" not in message.properties

    def destination(self, exchange: str, key: str, outgoing: Outgoing) -> Destination | None:
        """None for a message that passes through. Raises UnknownPriority."""
        if not exchange:
            if outgoing.is_task or self._is_shared(key):
                return Destination(choose_queue(self._options, key, outgoing.priority))
            return None
        bindings = self._bindings.get(exchange)
        if not bindings:
            return None
        # The same key is a sure match. Otherwise the exchange may be a topic or a fanout.
        bound_key, queue = min(
            bindings, key=lambda each: (each[0] != key, not self._is_shared(each[1]), each)
        )
        if not self._is_shared(queue):
            return Destination(queue, Route(exchange, key, mandatory=False)) if outgoing.is_task else None
        if bound_key == key:
            chosen = choose_queue(self._options, queue, outgoing.priority)
            # PHP would not wait for an eta.
            if chosen != queue or outgoing.headers.get("eta") or self._topology.is_broadcast(queue):
                return Destination(chosen)
        return Destination(queue, Route(exchange, key, mandatory=False))

    def _is_shared(self, queue: str) -> bool:
        return self._topology.is_shared(queue)
