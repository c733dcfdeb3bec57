"""The URL schemes, registered with kombu on import.

Every kombu program loads this module through an entry point, so it holds only names and cannot raise.
"""

from typing import NamedTuple

from kombu.transport import TRANSPORT_ALIASES


class Scheme(NamedTuple):
    """Where to import a URL scheme's store and transport from."""

    store: str
    transport: str = "kombu_hermes.transport.transport:Transport"
    #: The scheme is followed by ``+`` and another library's URL.
    wraps_url: bool = False


_REDIS = Scheme("kombu_hermes.stores.redis.store:RedisStore")
_LARAVEL = Scheme("kombu_hermes.stores.laravel.store:LaravelStore")
_AMQP = "kombu_hermes.stores.amqp.store:AmqpStore"

SCHEMES = {
    "hermes": Scheme("kombu_hermes.stores.filesystem.store:FilesystemStore"),
    "hermes-redis": _REDIS,
    "hermes-rediss": _REDIS,
    "hermes-sentinel": _REDIS._replace(transport="kombu_hermes.transport.transport:SentinelTransport"),
    "hermes-sqs": Scheme(
        "kombu_hermes.stores.sqs.store:SqsStore", "kombu_hermes.transport.transport:UncontrolledTransport"
    ),
    "hermes-amqp": Scheme(_AMQP, "kombu_hermes.transport.amqp:Transport"),
    "hermes-amqps": Scheme(_AMQP, "kombu_hermes.transport.amqp:SSLTransport"),
    "rabbitrun-amqp": Scheme(
        "kombu_hermes.stores.amqp.rabbitrun:RabbitRunStore", "kombu_hermes.transport.amqp:Transport"
    ),
    "laravel-redis": _LARAVEL,
    "laravel-rediss": _LARAVEL,
    "laravel-sql": Scheme(
        "kombu_hermes.stores.laravel_sql.store:LaravelSqlStore",
        "kombu_hermes.transport.sql:Transport",
        wraps_url=True,
    ),
    "hermes-kafka": Scheme(
        "kombu_hermes.stores.kafka.store:KafkaStore", "kombu_hermes.transport.transport:UncontrolledTransport"
    ),
}


def scheme_of(url: str) -> str:
    scheme = url.partition("://")[0]
    outer = scheme.partition("+")[0]
    return outer if outer in SCHEMES and SCHEMES[outer].wraps_url else scheme


def start_of(scheme: str) -> str:
    return scheme + ("+" if SCHEMES[scheme].wraps_url else "://")


TRANSPORT_ALIASES.update({name: scheme.transport for name, scheme in SCHEMES.items()})

#: kombu has no entry point for transports, so the one for serializers loads us. This registers no codec.
NO_SERIALIZER = (None, None, "application/x-hermes", "utf-8")
