"""kombu's AMQP transport, with tasks translated to and from PHP's bodies.

Priorities: a queue for each. Delays: in the broker. Control, events and replies: untouched, as on amqp://.
"""

from kombu_hermes.transport.amqp.transport import SSLTransport, Transport

__all__ = ["SSLTransport", "Transport"]
