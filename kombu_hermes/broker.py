"""A broker URL, opened: the one way to a store for the transport, the emitter and the commands."""

import dataclasses
import os
import pkgutil
from collections.abc import Mapping
from typing import Any

from kombu_hermes import paths
from kombu_hermes.errors import ConfigurationError, NotSupported, SerializeError
from kombu_hermes.formats.base import Envelope, Extension, Outline
from kombu_hermes.message import Message, handled_message
from kombu_hermes.options import Options
from kombu_hermes.schemes import SCHEMES, scheme_of, start_of
from kombu_hermes.stores.base import Browser, Records, ShutdownSignal, Store
from kombu_hermes.stores.php_only import PhpOnlyClaim
from kombu_hermes.stores.shutdown import FileSignal, names_file
from kombu_hermes.stores.values import Claim, Item, Stored
from kombu_hermes.urls import hide_password, split_query


def check_scheme(url: str) -> str:
    scheme = scheme_of(url)
    if scheme not in SCHEMES:
        raise ConfigurationError(
            f"{hide_password(url)!r} is not a kombu-hermes URL. This needs a broker URL such as "
            f"hermes:///var/hermes, that starts with one of: {', '.join(map(start_of, SCHEMES))}"
        )
    return scheme


class Broker:
    """A store with its options, and the formats of its queues."""

    def __init__(self, url: str, transport_options: Mapping[str, Any] | None = None) -> None:
        self.url = url
        self.scheme = check_scheme(url)
        self._store_class: type[Store] = pkgutil.resolve_name(SCHEMES[self.scheme].store)
        self._address, query = split_query(url)
        given = paths.fixed(url, transport_options or {})
        self.options: Options = self._store_class.options_class.parse(given, query)
        #: The options as the URL and the settings gave them, without the defaults.
        self.given_options = {**query, **given}
        self.store = self.open_store()

    def open_store(self) -> Store:
        """Another store on the same queues, with connections of its own."""
        return self._store_class(self._address, self.options)

    def close(self) -> None:
        self.store.close()

    def pack(self, queue: str, message: Message, extension: Extension | None = None) -> Item:
        """Encode a message for a queue. If it has no context, it takes that of the message being handled."""
        if (parent := handled_message.get()) and not parent.context.is_blank and message.context.is_blank:
            message = dataclasses.replace(message, context=parent.context)
        body = self.options.format_for(queue).encode(message, queue, extension)
        if oversize := self._oversize(body):
            raise SerializeError(oversize)
        return Item(body, message.created, message.execute_at, type=message.type)

    def unpack(self, stored: Claim | Stored) -> Envelope:
        """Decode what a store holds, or raise SerializeError."""
        if problem := stored.problem or self._oversize(stored.body):
            raise SerializeError(problem)
        envelope = self.options.format_for(stored.queue).decode(stored.body, stored.queue)
        if isinstance(stored, PhpOnlyClaim):
            envelope.unsupported = envelope.unsupported or stored.reason
        return envelope

    def skim(self, stored: Stored) -> Outline | None:
        """A quick look at a message. None if it takes ``unpack`` to tell."""
        if stored.problem or len(stored.body) > self.options.max_message_bytes:
            return None
        return self.options.format_for(stored.queue).skim(stored.body)

    def _oversize(self, body: bytes) -> str | None:
        limit = self.options.max_message_bytes
        return f"The body has {len(body)} bytes; max_message_bytes is {limit}" if len(body) > limit else None

    @property
    def browser(self) -> Browser:
        if self.store.browser is None:
            raise NotSupported(f"{self.scheme}:// cannot show or pick out messages without taking them")
        return self.store.browser

    @property
    def records(self) -> Records:
        if self.store.records is None:
            raise NotSupported(f"{self.scheme}:// has no place for state that workers share, such as a pause")
        return self.store.records

    def shutdown_signal(self, where: bool | str | os.PathLike[str] = True) -> ShutdownSignal:
        """True is PHP's usual place. A file will do on any transport."""
        if isinstance(where, bool):
            return self.store.shutdown_signal(None)
        return FileSignal(where) if names_file(where) else self.store.shutdown_signal(str(where))
