"""The store's connection: opened on demand, shared by threads, and left to the parent after a fork."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import amqp

from kombu_hermes.errors import HermesError, StoreUnavailable
from kombu_hermes.stores.amqp import publisher
from kombu_hermes.stores.amqp.inbox import Inbox
from kombu_hermes.stores.amqp.refusals import as_refusal
from kombu_hermes.stores.amqp.topology import Topology

T = TypeVar("T")

_CONNECT_TIMEOUT = 10.0
_CLOSE_TIMEOUT = 2.0
_ERRORS = (amqp.AMQPError, OSError)


class OpenLink:
    """One connection. It has no heartbeat, as no thread is there to keep it up."""

    def __init__(self, settings: dict[str, Any], topology: Topology) -> None:
        self._connection = amqp.Connection(**settings, connect_timeout=_CONNECT_TIMEOUT)
        self._reader: tuple[amqp.Channel, Inbox] | None = None
        try:
            self._connection.connect()
            self._connection.sock.settimeout(publisher.TIMEOUT)
            self.publisher = publisher.Publisher(self._connection, topology)
        except BaseException:
            self._connection.collect()
            raise

    @property
    def is_connected(self) -> bool:
        return bool(self._connection.connected)

    def reader(self) -> tuple[amqp.Channel, Inbox]:
        if self._reader is None:
            channel = self._connection.channel()
            channel.auto_decode = False
            self._reader = channel, Inbox(channel)
        return self._reader

    def close(self, *, politely: bool) -> None:
        if self._reader is not None:
            self._reader[1].forget_all()
        if self._connection.connected:
            self._connection.sock.settimeout(_CLOSE_TIMEOUT)
            if politely:
                with contextlib.suppress(*_ERRORS):
                    self._connection.close()
        self._connection.collect()


class Link:
    """Lends out the connection, one call at a time, and opens another when it breaks."""

    def __init__(self, settings: dict[str, Any], topology: Topology) -> None:
        self._settings = settings
        self._topology = topology
        self._opened: OpenLink | None = None
        self._locks: dict[int, threading.Lock] = {}
        self._owner = os.getpid()

    def run(self, action: Callable[[OpenLink], T]) -> T:
        """Run ``action``, and once more if the connection turns out to have died while it lay idle."""
        with self._lock():
            self._disown_inherited()
            while True:
                is_new = self._opened is None
                try:
                    self._opened = self._opened or OpenLink(self._settings, self._topology)
                    return action(self._opened)
                except HermesError:
                    if self._opened and not self._opened.is_connected:  # A refusal can close it.
                        self._drop(politely=False)
                    raise
                except _ERRORS as error:
                    where = self._settings["host"]
                    refusal = as_refusal(error, where)
                    self._drop(politely=refusal is not None)
                    if refusal:
                        raise refusal from error
                    if is_new:
                        raise StoreUnavailable(f"Cannot reach RabbitMQ at {where}: {error}") from error
                except BaseException:
                    self._drop(politely=False)  # A time limit or Ctrl-C may have cut a frame in two.
                    raise

    def close(self) -> None:
        with self._lock():
            self._disown_inherited()
            self._drop(politely=True)

    def _lock(self) -> threading.Lock:
        """One for each process: a child may inherit its parent's while that is held."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _disown_inherited(self) -> None:
        if self._owner != os.getpid():
            self._opened, self._owner = None, os.getpid()

    def _drop(self, *, politely: bool) -> None:
        opened, self._opened = self._opened, None
        if opened is not None:
            opened.close(politely=politely)
