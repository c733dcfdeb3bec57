"""Where the failed jobs of Laravel's Redis queues are: in ``failed_jobs``, or else in our hash."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kombu_hermes.error_log import logger
from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores.laravel import steps
from kombu_hermes.stores.laravel.horizon import Horizon
from kombu_hermes.stores.laravel.keys import KeyMap
from kombu_hermes.stores.redis.client import RedisClient
from kombu_hermes.stores.values import Failure, State, Stored

if TYPE_CHECKING:
    from kombu_hermes.stores.laravel.failed_table import FailedTable

#: A place is one of these, followed by a row's uuid or by a field of the hash.
IN_TABLE, IN_HASH = "table:", "hash:"
_START = b"0"


class Failures:
    """Horizon's retry pushes a new job and deletes nothing, so this looks for such retries."""

    def __init__(
        self, client: RedisClient, keys: KeyMap, table: "FailedTable | None", horizon: Horizon
    ) -> None:
        self._client = client
        self._keys = keys
        self._horizon = horizon
        self._cursors: dict[str, bytes] = {}
        self.table = table

    def add_row(self, queue: str, body: bytes, failure: Failure) -> str | None:
        """Return the place, or None if the job must go to the hash. Raises while the database is away."""
        try:
            uuid = self.table.keep(queue, body, failure) if self.table else None
        except StoreUnavailable:
            raise
        except StoreError as error:
            logger.error("A failed job is kept in Redis, where queue:failed does not list it: %s", error)
            return None
        return uuid and IN_TABLE + uuid

    def rows(self, queue: str) -> Iterator[Stored]:
        return self.table.scan(queue) if self.table else iter(())

    def forget_some_retried(self, queue: str) -> None:
        """Each call goes on where the last one stopped."""
        if self._horizon.is_on:
            self._cursors[queue] = self._forget_page(queue, self._cursors.get(queue, _START))

    def forget_all_retried(self, queue: str) -> None:
        cursor = None
        while self._horizon.is_on and cursor != _START:
            cursor = self._forget_page(queue, cursor or _START)

    def forget_if_retried(self, stored: Stored) -> None:
        if self._horizon.is_on:
            self._forget(stored.queue, self._horizon.retry_of(stored))

    def _forget_page(self, queue: str, cursor: bytes) -> bytes:
        cursor, places = self._horizon.retried(queue, cursor)
        self._forget(queue, places)
        return cursor

    def _forget(self, queue: str, places: dict[str, str]) -> None:
        for job_id, place in places.items():
            if place.startswith(IN_HASH):
                field = place.removeprefix(IN_HASH)
                self._client.run(steps.PICK, self._keys.of(queue), (State.FAILED.value, field))
            elif self.table:
                self.table.forget(place.removeprefix(IN_TABLE))
            else:
                continue  # It is left for a process that has database_url.
            self._client.call(b"HDEL", self._keys.in_horizon(queue), job_id)
