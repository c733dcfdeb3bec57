"""The transport for ``laravel-sql+…``."""

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.transport import transport

_PREFIX = "laravel-sql+"


class Transport(transport.Transport):
    """kombu takes ``laravel-sql+`` off the URL, and this puts it back."""

    def broker_url(self) -> str:
        if len(self.client.alt) > 1:
            raise ConfigurationError(
                "laravel-sql takes one URL, not a list: Laravel's queue is in one database"
            )
        return _whole(super().broker_url())

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        return super().as_uri(_whole(uri), include_password, mask)


def _whole(url: str) -> str:
    return url if url.startswith("laravel-sql") else _PREFIX + url
