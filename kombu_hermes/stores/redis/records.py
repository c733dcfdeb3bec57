"""Records: one hash for each table."""

from kombu_hermes.stores.base import Records
from kombu_hermes.stores.redis.client import RedisClient, decode
from kombu_hermes.stores.redis.keys import records_key
from kombu_hermes.stores.redis.scripts import Script

_SET = Script.load(__package__, "set_record")
_SWAP = Script.load(__package__, "swap_record")


class RedisRecords(Records):
    """Keeps each record in a field of its table's hash."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    def _key(self, table: str) -> bytes:
        return records_key(self._client.options, table)

    def get(self, table: str, key: str) -> str | None:
        value = self._client.call(b"HGET", self._key(table), key)
        return None if value is None else decode(value)

    def all(self, table: str) -> dict[str, str]:
        flat = map(decode, self._client.call(b"HGETALL", self._key(table)))
        return dict(zip(flat, flat, strict=True))

    def set(self, table: str, key: str, value: str) -> None:
        self._client.run(_SET, [self._key(table)], [key, value])

    def delete(self, table: str, key: str) -> None:
        self._client.call(b"HDEL", self._key(table), key)

    def swap(self, table: str, key: str, old: str | None, new: str | None) -> bool:
        arguments = [key, *("" if each is None else f"={each}" for each in (old, new))]
        return bool(self._client.run(_SWAP, [self._key(table)], arguments))

    def now(self) -> float:
        return self._client.now()
