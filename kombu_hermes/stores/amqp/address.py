"""From a URL to the arguments of ``amqp.Connection``."""

import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.stores.amqp.options import AmqpConnectionOptions
from kombu_hermes.urls import hide_password


def connection_settings(url: str, options: AmqpConnectionOptions) -> dict[str, Any]:
    """Read the URL as kombu reads amqp://, with the same defaults."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        # The cause may quote a piece of the password.
        raise ConfigurationError(
            f"{hide_password(url)!r} has a bad host or port. Percent-encode any / ? # in the password"
        ) from None
    host = unquote(parts.hostname or "localhost")
    secure = parts.scheme.endswith("amqps") or options.ssl is not None
    return {
        "host": f"{f'[{host}]' if ':' in host else host}:{port or (5671 if secure else 5672)}",
        "userid": unquote(parts.username or "guest"),
        "password": unquote(parts.password or "guest"),
        "virtual_host": unquote(parts.path[1:]) or "/",
        "login_method": options.login_method,
        "ssl": _tls_settings(host, dict(options.ssl or {})) if secure else False,
    }


def _tls_settings(host: str, given: dict[str, Any]) -> dict[str, Any]:
    """py-amqp checks the certificate's name only when it is told which name to expect."""
    if given.get("server_hostname") is None and given.get("cert_reqs") != ssl.CERT_NONE:
        given["server_hostname"] = host
    return given
