"""Commands and scripts over redis-py's connections.

Through redis-py's own client, with its pool, retries and metrics, publishing is a third slower and
draining a quarter. So this lends out its connections itself, and uses only their public methods.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import Any

import redis
from redis.connection import AbstractConnection
from redis.exceptions import NoScriptError

from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.redis.endpoint import Endpoint
from kombu_hermes.stores.redis.errors import translate
from kombu_hermes.stores.redis.options import ConnectionOptions
from kombu_hermes.stores.redis.scripts import Script

Argument = bytes | str | int | float
Command = Sequence[Argument]

_PROBE = Script("return 1")
#: A batch that follows another this soon takes the connection for sound.
_TRUST_SECONDS = 1.0


def encode(value: Argument) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogatepass")


def decode(value: bytes) -> str:
    return value.decode("utf-8", "surrogatepass")


def send(connection: AbstractConnection, commands: Sequence[Command]) -> None:
    """redis-py's own packing would encode each value again, and split a batch into many writes."""
    parts = []
    for command in commands:
        parts.append(b"*%d\r\n" % len(command))
        for each in command:
            value = each if type(each) is bytes else encode(each)
            parts.append(b"$%d\r\n%b\r\n" % (len(value), value))
    connection.send_packed_command([b"".join(parts)], check_health=False)


def exchange(connection: AbstractConnection, commands: Sequence[Command]) -> list[Any]:
    """One round trip. Every reply is read before an error is raised, so the connection stays in step."""
    replies = _attempt(connection, commands)
    for reply in replies:
        if isinstance(reply, redis.ResponseError):
            raise reply
    return replies


def _attempt(connection: AbstractConnection, commands: Sequence[Command]) -> list[Any]:
    """A refusal takes the place of its reply, unless every command was refused."""
    send(connection, commands)
    replies, refused = [], 0
    for _ in commands:
        try:
            replies.append(connection.read_response())
        except redis.ResponseError as error:
            replies.append(error)
            refused += 1
    if refused and refused == len(replies):
        raise replies[0]
    return replies


def _ping(connection: AbstractConnection, _: None) -> None:
    with contextlib.suppress(redis.ResponseError):  # A refusal is an answer too.
        exchange(connection, [(b"PING",)])


def evaluate(connection: AbstractConnection, script: Script, keys: Command, arguments: Command) -> Any:
    """Run a script, sending its source only to a server that has not got it."""
    tail = (len(keys), *keys, *arguments)
    try:
        send(connection, [(b"EVALSHA", script.sha, *tail)])
        return connection.read_response()
    except NoScriptError:
        send(connection, [(b"EVAL", script.source, *tail)])
        return connection.read_response()


class RedisClient:
    """Safe from any thread or greenlet, and after a fork: each call has a connection to itself.

    A connection may have died while it lay idle. The call is then sent once more, on a new one, so Redis
    may run a call twice. Replies are raw, keys get no prefix, and errors are StoreError.
    """

    def __init__(self, url: str, options: ConnectionOptions) -> None:
        self.options = options
        self.endpoint = Endpoint(url, options)
        self._idle: list[AbstractConnection] = []
        self._probe_at = 0.0
        self._pid = os.getpid()

    def call(self, *command: Argument) -> Any:
        return self.pipeline((command,))[0]

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Several commands in one round trip. Not atomic."""
        replies: list[Any] = self._use(exchange, commands, commands)
        return replies

    def attempt(self, commands: Sequence[Command]) -> list[Any]:
        """Like ``pipeline``, but never sent twice. If only some are refused, each gets a StoreError."""
        if time.monotonic() > self._probe_at:
            self._use(_ping, None, None)  # Only a round trip finds a connection that a firewall has dropped.
        self._probe_at = time.monotonic() + _TRUST_SECONDS
        replies = self._use(self._attempt_once, commands, commands)
        return [
            translate(each, self.endpoint) if isinstance(each, redis.RedisError) else each for each in replies
        ]

    def run(self, script: Script, keys: Command, arguments: Command = ()) -> Any:
        return self._use(evaluate, script, script.resent, keys, arguments)

    def check(self) -> None:
        """Fail unless the server answers and runs Lua."""
        self.run(_PROBE, ())

    def now(self) -> float:
        seconds, microseconds = self.call(b"TIME")
        return int(seconds) + int(microseconds) / 1e6

    def close(self) -> None:
        # In a forked child, redis-py closes its copy of the socket without shutting the parent's down.
        while connection := self._take_idle():
            connection.disconnect()

    def _attempt_once(self, connection: AbstractConnection, commands: Sequence[Command]) -> list[Any]:
        connection.can_read()  # This raises if Redis has hung up, while it is still safe to send again.
        try:
            return _attempt(connection, commands)
        except redis.ConnectionError as error:
            self._probe_at = 0.0
            raise translate(error, self.endpoint) from error

    def _take_idle(self) -> AbstractConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _use(self, action: Any, request: Any, resent: Any, *arguments: Any) -> Any:
        if self._pid != os.getpid():
            self.close()
            self._pid = os.getpid()
        try:
            if connection := self._take_idle():
                try:
                    return self._lend(connection, action, request, arguments)
                except (redis.ConnectionError, redis.ReadOnlyError):
                    self.close()  # The other idle connections are probably broken too.
                    request = resent
            return self._lend(self.endpoint.open(), action, request, arguments)
        except redis.RedisError as error:
            translated = translate(error, self.endpoint)
            if isinstance(translated, StoreUnavailable):
                self.close()  # The next connection may find another master.
            raise translated from error

    def _lend(self, connection: AbstractConnection, action: Any, request: Any, rest: tuple[Any, ...]) -> Any:
        try:
            reply = action(connection, request, *rest)
        except redis.ResponseError:
            self._idle.append(connection)
            raise
        except BaseException:
            connection.disconnect()  # A reply may still be on its way.
            raise
        self._idle.append(connection)
        return reply
